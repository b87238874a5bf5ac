
// The demo answers for the passkey with its software key, and says so on every page.
{
  navigator.credentials.get = async ({ publicKey }) => {
    const bytes = String.fromCharCode(...new Uint8Array(publicKey.challenge));
    const challenge = btoa(bytes).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
    const signed = await (await fetch("/demo/touch", { method: "POST", body: challenge })).json();
    const toBytes = (text) =>
      Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
    const response = {
      authenticatorData: toBytes(signed.authenticator_data),
      clientDataJSON: toBytes(signed.client_data),
      signature: toBytes(signed.signature),
    };
    return { rawId: publicKey.allowCredentials[0].id, response };
  };

  const banner = document.createElement("p");
  banner.className = "notice warn";
  banner.textContent =
    "This is a throw-away demo. A software key stands in for your passkey, and signs without a touch.";
  document.querySelector("main").prepend(banner);
}
