// Making passkeys and signing with them.

import { Problem, element, post, say } from "./forms.js";

const FAILURES = {
  NotAllowedError: {
    code: "cancelled",
    detail: "Nothing was signed.",
    next: "The prompt was cancelled or timed out, or this device does not hold your passkey.",
  },
  InvalidStateError: {
    code: "already_enrolled",
    detail: "This device already holds one of your passkeys.",
    next: "Use another device or a security key.",
  },
  SecurityError: {
    code: "wrong_origin",
    detail: "The browser does not allow passkeys at this address.",
    next: "They need HTTPS and a host name, or http://localhost.",
  },
};

async function ceremony(ask) {
  if (!window.isSecureContext) throw new Problem(FAILURES.SecurityError);
  if (!window.PublicKeyCredential) {
    throw new Problem({
      code: "no_webauthn",
      detail: "This browser cannot use passkeys here.",
      next: "Update it, or use an SSH security key in a terminal.",
    });
  }
  try {
    return await ask();
  } catch (error) {
    throw new Problem(FAILURES[error.name] ?? { detail: `The passkey failed: ${error.message}` });
  }
}

// A password manager's credentials may lack a working toJSON, so each field is converted here.
const toBytes = (text) =>
  Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
const toText = (buffer) =>
  btoa(String.fromCharCode(...new Uint8Array(buffer)))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");
const withBytes = (holder) => ({ ...holder, id: toBytes(holder.id) });

export async function createPasskey(options) {
  const publicKey = {
    ...options,
    challenge: toBytes(options.challenge),
    user: withBytes(options.user),
    excludeCredentials: options.excludeCredentials.map(withBytes),
  };
  const { rawId, response } = await ceremony(() => navigator.credentials.create({ publicKey }));
  return {
    id: toText(rawId),
    rawId: toText(rawId),
    type: "public-key",
    response: {
      clientDataJSON: toText(response.clientDataJSON),
      attestationObject: toText(response.attestationObject),
    },
  };
}

// Returns the credential's id, and its signature in the form that the log stores.
export async function getAssertion(options) {
  const publicKey = {
    ...options,
    challenge: toBytes(options.challenge),
    allowCredentials: options.allowCredentials.map(withBytes),
  };
  const { rawId, response } = await ceremony(() => navigator.credentials.get({ publicKey }));
  const signature = {
    authenticator_data: toText(response.authenticatorData),
    client_data: toText(response.clientDataJSON),
    signature: toText(response.signature),
  };
  return { credential: toText(rawId), signature };
}

// Shows a draft's exact statement while the passkey is asked to sign it.
export async function signDraft(form, { statement, options }) {
  const waiting = element("p", "", "Waiting for your passkey to sign this statement:");
  say(form, "info", waiting, element("pre", "statement", statement));
  return { statement, signature: (await getAssertion(options)).signature };
}

// The server drafts from `fields`, the passkey signs, and the log stores it, with any options
// that the draft says go `along`.
export async function signAndStore(form, url, fields) {
  const draft = await post(url, fields);
  return post("/sign", { ...(await signDraft(form, draft)), ...draft.along });
}
