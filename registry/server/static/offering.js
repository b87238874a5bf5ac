// Answering an invitation with a new passkey.

import { post } from "./forms.js";
import { createPasskey, getAssertion } from "./passkeys.js";

// If the second prompt is cancelled, another try proves the passkey that is already made.
const made = new Map();

// Returns the new key's id.
export async function offerPasskey(code, label) {
  if (!made.has(code)) {
    const credential = await createPasskey(await post("/invite/options", { code }));
    made.set(code, await post("/invite/key", { code, label, credential }));
  }
  const { key, options } = made.get(code);
  const { signature: proof } = await getAssertion(options);
  return (await post("/invite", { code, key, proof })).key_id;
}
