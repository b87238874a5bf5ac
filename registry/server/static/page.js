// What every page does: forms that post or sign, copy buttons, and the last action's notice.

import { handle, post } from "./forms.js";
import { signAndStore } from "./passkeys.js";

for (const form of document.querySelectorAll("form[data-post]")) {
  handle(form, (fields) => post(form.dataset.post, fields));
}

for (const form of document.querySelectorAll("form[data-sign]")) {
  handle(form, (fields) => signAndStore(form, form.dataset.sign, fields));
}

document.addEventListener("click", async ({ target }) => {
  if (!target.matches("[data-copy]")) return;
  const source = target.previousElementSibling;
  try {
    await navigator.clipboard.writeText(source.textContent);
    target.textContent = "Copied";
    setTimeout(() => (target.textContent = "Copy"), 1500);
  } catch {
    getSelection().selectAllChildren(source);
  }
});

const flash = document.getElementById("flash");
flash.textContent = sessionStorage.getItem("notice");
flash.hidden = !flash.textContent;
sessionStorage.removeItem("notice");
