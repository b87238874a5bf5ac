// Choosing the bundles for a batch.

import { keepSelection, saveSelection } from "./selection.js";

const form = document.getElementById("queue");
const button = document.getElementById("review-selected");
const boxesIn = (part) => [...part.querySelectorAll("input[name=n]")];

function update() {
  const chosen = boxesIn(form).filter((box) => box.checked).length;
  button.disabled = chosen === 0;
  button.textContent = `Review ${chosen} selected`;
  for (const all of form.querySelectorAll("[data-all]")) {
    const boxes = boxesIn(all.closest("table"));
    all.checked = boxes.every((box) => box.checked);
    all.indeterminate = !all.checked && boxes.some((box) => box.checked);
  }
}

form.addEventListener("change", ({ target }) => {
  if ("all" in target.dataset) {
    for (const box of boxesIn(target.closest("table"))) box.checked = target.checked;
  }
  saveSelection();
  update();
});
// With every row ticked, the review goes on to the bundles that wait behind these.
form.addEventListener("formdata", ({ formData }) => {
  if ("more" in form.dataset && boxesIn(form).every((box) => box.checked)) formData.delete("n");
});
keepSelection(update);
