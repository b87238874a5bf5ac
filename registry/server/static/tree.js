// The list of a review's files, by bundle and folder.

import { element } from "./forms.js";

// Fills `nav`, and returns each file's link.
export function drawTree(nav, bundles) {
  const links = new Map();
  for (const { name, files } of bundles) {
    const folders = new Map([["", bundles.length > 1 ? branch(nav, name) : nav]]);
    const folderOf = (path) => {
      if (!folders.has(path)) folders.set(path, branch(folderOf(above(path)), lastPart(path)));
      return folders.get(path);
    };
    for (const file of files) {
      const path = file.querySelector("h3").textContent;
      const link = element("a", "", element("span", "tick"), lastPart(path));
      link.href = `#${file.id}`;
      folderOf(above(path)).append(link);
      links.set(file, link);
    }
  }
  return links;
}

const above = (path) => path.slice(0, Math.max(path.lastIndexOf("/"), 0));
const lastPart = (path) => path.slice(path.lastIndexOf("/") + 1);

function branch(parent, label) {
  const made = element("details", "", element("summary", "", label));
  made.open = true;
  parent.append(made);
  return made;
}
