
// The demo answers for the passkey with its software key, and says so on every page.
{
  navigator.credentials.get = async ({ publicKey }) => {
    const bytes = String.fromCharCode(...new Uint8Array(publicKey.challenge));
    const challenge = btoa(bytes).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
    const signed = await (await fetch("/demo/touch", { method: "POST", body: challenge })).json();
    const response = {
      authenticatorData: signed.authenticator_data,
      clientDataJSON: signed.client_data,
      signature: signed.signature,
    };
    return { toJSON: () => ({ id: signed.id, response }) };
  };

  const banner = document.createElement("p");
  banner.className = "notice warn";
  banner.textContent =
    "This is a throw-away demo. A software key stands in for your passkey, and signs without a touch.";
  document.querySelector("main").prepend(banner);
}
