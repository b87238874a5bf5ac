// Keeps Approve off until every changed file has been on the screen, down to its last line.

import { keepSelection, saveSelection } from "./selection.js";

const byId = (id) => document.getElementById(id);
const [progress, approve, sideBySide] = ["progress", "approve", "side-by-side"].map(byId);
const verb = approve?.textContent;
const bundles = [...document.querySelectorAll("[data-bundle]")].map((node) => ({
  node,
  box: node.querySelector("input[type=checkbox]"),
  files: [...node.querySelectorAll("[data-file]")],
}));
const included = () => bundles.filter(({ box }) => !box || box.checked);
const unseen = () => included().flatMap(({ files }) => files.filter((f) => !f.matches(".seen")));

function update() {
  const chosen = included();
  const names = new Set(chosen.map(({ node }) => node.dataset.bundle));
  for (const { node } of bundles) node.classList.toggle("left-out", !names.has(node.dataset.bundle));
  for (const row of document.querySelectorAll("[data-item]")) row.hidden = !names.has(row.dataset.item);
  const total = chosen.reduce((sum, { files }) => sum + files.length, 0);
  const left = unseen().length;
  progress.dataset.left = left;
  progress.textContent = total ? `${total - left} of ${total} changed files shown` : "No changed files";
  byId("next-file").hidden = left === 0;
  if (!approve) return;
  byId("why-not").hidden = left === 0;
  byId("to-signing").hidden = left > 0;
  approve.disabled = left > 0 || chosen.length === 0;
  if (bundles.length > 1) approve.textContent = `${verb} ${chosen.length} with one signature`;
}

// Scrolling past a file counts. Jumping over it does not, since it never enters the screen.
const entered = new Set();
const watcher = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting, boundingClientRect } of changes) {
    const file = target.closest("[data-file]");
    if (isIntersecting) entered.add(file);
    const atEnd = target === file ? boundingClientRect.bottom <= 0 : isIntersecting;
    if (atEnd && entered.has(file)) file.classList.add("seen");
  }
  update();
});

for (const { box, files } of bundles) {
  for (const file of files) {
    watcher.observe(file);
    watcher.observe(file.querySelector(".file-end"));
  }
  box?.addEventListener("change", () => {
    saveSelection();
    update();
  });
}

byId("next-file").addEventListener("click", () => {
  const [file] = unseen();
  const { top } = file.getBoundingClientRect();
  if (top < innerHeight / 4 && file.getBoundingClientRect().bottom > innerHeight) {
    scrollBy(0, innerHeight * 0.8);
  } else file.scrollIntoView();
});

// A hint leads to its line in the diff if that is there, and otherwise to the whole file.
for (const link of document.querySelectorAll("a[data-line]")) {
  if (!byId(link.dataset.line)) continue;
  link.href = `#${link.dataset.line}`;
  link.target = "";
}

function chooseView() {
  document.body.classList.toggle("side-by-side", sideBySide.checked);
  localStorage.setItem("side-by-side", sideBySide.checked);
}

sideBySide.checked = localStorage.getItem("side-by-side") === "true";
sideBySide.addEventListener("change", chooseView);
chooseView();
keepSelection(update);
