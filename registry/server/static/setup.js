import { handle, post } from "./forms.js";
import { createPasskey, signDraft } from "./passkeys.js";

const form = document.getElementById("setup");
// If the second prompt is cancelled, another try signs with the passkey that is already made.
const drafts = new Map();

handle(form, async (fields) => {
  const typed = JSON.stringify(fields);
  if (!drafts.has(typed)) {
    const credential = await createPasskey(await post("/setup/options", fields));
    drafts.set(typed, await post("/setup/draft", { ...fields, credential }));
  }
  return post("/setup", { code: fields.code, ...(await signDraft(form, drafts.get(typed))) });
});
