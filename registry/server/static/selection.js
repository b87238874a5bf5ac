// The versions that a reviewer has unticked. The queue and a batch share them, within one tab.

const unticked = () => new Set(JSON.parse(sessionStorage.getItem("unticked")));
const boxes = [...document.querySelectorAll("input[data-version]")];

export function saveSelection() {
  const versions = unticked();
  for (const box of boxes) versions[box.checked ? "delete" : "add"](box.dataset.version);
  sessionStorage.setItem("unticked", JSON.stringify([...versions]));
}

// A browser restores boxes by position, and rows move. So they are set again, by name and digest.
export function keepSelection(update) {
  function restore() {
    const versions = unticked();
    for (const box of boxes) box.checked = !versions.has(box.dataset.version);
    update();
  }
  addEventListener("pageshow", restore);
  restore();
}
