// Showing an answer that the server gives only once, and that is never stored in the browser.

// Puts the hidden element `id` in the form's place, with each {name} in its code filled in.
export function reveal(form, id, values) {
  const shown = document.getElementById(id);
  for (const slot of shown.querySelectorAll("code, [data-slot]")) {
    slot.textContent = slot.textContent.replace(/\{(\w+)\}/g, (_, name) => values[name]);
  }
  form.hidden = true;
  shown.hidden = false;
  shown.focus();
  return null;
}
