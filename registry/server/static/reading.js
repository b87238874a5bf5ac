// Loading each file's lines as the reader reaches them, and noting which have all been on screen.

import { element } from "./forms.js";

const KEPT = 20000;
const LINES_A_MARK = 5;
const store = `read by ${document.querySelector(".account span").textContent}`;
const stored = () => JSON.parse(localStorage.getItem(store)) ?? [];
const read = new Set(stored());
// For each file, the marks that have not been on the screen yet.
const unseen = new Map();
let onChange;

export const isRead = (file) => read.has(file.dataset.key) || file.matches(":has(.skip-box:checked)");

// Returns the first thing in a file that still has to be seen.
export function firstUnseen(file) {
  const marks = unseen.get(file);
  return [...file.querySelectorAll("header, .line, .part, [data-unshown], .file-end")].find(
    (each) => marks.has(each),
  );
}

const isRequired = (node) => !node.closest("[data-optional]");

// A jump, such as the End key's, passes marks that never enter the screen.
const watcher = new IntersectionObserver((changes) => {
  const before = read.size;
  for (const { target, isIntersecting } of changes) {
    if (!isIntersecting) continue;
    watcher.unobserve(target);
    seen(target);
  }
  if (read.size === before) return;
  localStorage.setItem(store, JSON.stringify([...new Set([...stored(), ...read])].slice(-KEPT)));
  onChange();
});

function seen(mark) {
  const file = mark.closest("[data-file]");
  const marks = unseen.get(file);
  if (marks.delete(mark) && marks.size === 0) read.add(file.dataset.key);
}

const loader = new IntersectionObserver(
  (changes) => changes.forEach(({ target, isIntersecting }) => isIntersecting && load(target)),
  { rootMargin: "100% 0px" },
);

function watch(file, root) {
  const within = (selector) => [...root.querySelectorAll(selector)];
  const lines = within(".new .line, .block:not(.same) .old .line").filter(
    (line, index) => index % LINES_A_MARK === 0 || !line.nextElementSibling,
  );
  for (const mark of [...within("header, .file-end"), ...lines].filter(isRequired)) {
    unseen.get(file).add(mark);
    watcher.observe(mark);
  }
  // Being on the screen settles neither of these.
  for (const gap of within(".part, [data-unshown]").filter(isRequired)) unseen.get(file).add(gap);
  for (const part of within(".part")) loader.observe(part);
}

// The server has escaped the text, and a document parsed this way runs no script.
function load(part) {
  loader.unobserve(part);
  part.ariaBusy = "true";
  const request = new XMLHttpRequest();
  request.open("GET", part.dataset.src);
  request.responseType = "document";
  request.onloadend = () => {
    const isPart = request.status === 200 && request.responseURL.includes("/review-part/");
    const lines = isPart && request.response?.querySelector("main");
    part.ariaBusy = "false";
    if (!lines) return offerRetry(part);
    const added = element("div", "", ...lines.children);
    part.after(added);
    watch(part.closest("[data-file]"), added);
    seen(part);
    part.remove();
    onChange();
  };
  request.send();
}

function offerRetry(part) {
  const again = element("button", "quiet", "Try again");
  again.addEventListener("click", () => load(part));
  part.replaceChildren("These lines did not load. You may have been signed out. ", again);
}

export function watchFiles(files, changed) {
  onChange = changed;
  for (const file of files) {
    unseen.set(file, new Set());
    watch(file, file);
  }
}
