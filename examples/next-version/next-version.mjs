// Print the version that follows VERSION after a major, minor or patch release.
import semver from "semver";

const [version, release = "patch"] = process.argv.slice(2);
const next = ["major", "minor", "patch"].includes(release) && semver.inc(version, release);
if (!next) {
  console.error("usage: next-version VERSION [major|minor|patch], with a VERSION such as 1.4.2");
  process.exit(2);
}
console.log(next);
