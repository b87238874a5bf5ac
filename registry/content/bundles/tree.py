"""Turning a tree of files into a bundle. Folders and archives share this, so digests agree."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, Protocol

from registry.content.bundles.ignore import IGNORE_FILE, MAX_IGNORE_BYTES, IgnoreRules
from registry.core.bundle import (
    MAX_BUNDLE_BYTES,
    MAX_FILE_BYTES,
    MAX_FILES,
    MAX_PATH_BYTES,
    Bundle,
    File,
    normal_path,
)
from registry.errors import InputError, TooLargeError

MAX_ENTRIES = 5 * MAX_FILES
#: The files, in lower case, that make `sync` take a folder for a bundle.
MARKERS = frozenset({"skill.md", "step.toml", "graph.toml"})

_LEAVE_OUT = f"Remove it, or name it in {IGNORE_FILE}."
_REFUSALS = {
    "special": ("special_file", "is not a regular file or a folder", _LEAVE_OUT),
    "dangling": ("bad_link", "is a link to something that does not exist", _LEAVE_OUT),
    "loop": ("bad_link", "is a link that loops", _LEAVE_OUT),
    "unreadable": ("unreadable", "cannot be read", "Check its permissions, and its folder's."),
    "outside": (
        "bad_link",
        "is a link that leaves the folder",
        f"Copy its target in with --follow-links, or name it in {IGNORE_FILE}.",
    ),
}


class TreeNode(NamedTuple):
    """What a path leads to once links are followed. `location` is the tree's own name for it."""

    kind: Literal["file", "folder", "special", "dangling", "loop", "outside", "unreadable"]
    location: str = ""
    size: int = 0
    executable: bool = False


class LeftOut(NamedTuple):
    """A path that is not in the bundle, and why. A folder's path ends in `/`."""

    path: str
    why: str


class Tree(Protocol):
    """A folder on disk or in an archive."""

    def names(self, folder: TreeNode) -> Iterable[str]:
        """List a folder."""

    def child(self, folder: TreeNode, name: str) -> TreeNode:
        """Look up a name that `names` gave."""

    def read(self, files: Sequence[TreeNode]) -> list[bytes]:
        """Return each file's bytes: exactly `size` of them."""


def read_tree(tree: Tree, root: TreeNode) -> tuple[Bundle, list[LeftOut]]:
    """Read a folder. Every limit is checked before any file of the bundle is read."""
    walk = _Walk(tree, _ignore_rules(tree, root))
    walk.visit(root, "", ())
    if not walk.files:
        raise InputError(
            "There is no file to put in the bundle"
            + (": everything is left out." if walk.left_out else "."),
            code="empty_bundle",
            hint=f"Check the path, and {IGNORE_FILE} if there is one.",
        )
    contents = tree.read([node for _, node in walk.files])
    pairs = zip(walk.files, contents, strict=True)
    bundle = Bundle(File(path, data, node.executable) for (path, node), data in pairs)
    return bundle, sorted(walk.left_out)


def require_file(path: str, node: TreeNode, limit: int = MAX_FILE_BYTES) -> None:
    """Refuse anything but a regular file within the size limit."""
    if node.kind != "file":
        code, problem, hint = _REFUSALS[node.kind]
        raise InputError(f"{path!r} {problem}.", code=code, hint=hint, path=ascii(path)[1:-1])
    if node.size > limit:
        raise TooLargeError(
            f"{path!r} has {node.size:,} bytes, over the limit of {limit:,}.", hint=_LEAVE_OUT
        )


def _ignore_rules(tree: Tree, root: TreeNode) -> IgnoreRules:
    if IGNORE_FILE not in tree.names(root):
        return IgnoreRules()
    node = tree.child(root, IGNORE_FILE)
    if node.kind == "folder":
        return IgnoreRules()
    require_file(IGNORE_FILE, node, MAX_IGNORE_BYTES)
    return IgnoreRules(tree.read([node])[0])


class _Walk:
    def __init__(self, tree: Tree, rules: IgnoreRules) -> None:
        self.files: list[tuple[str, TreeNode]] = []
        self.left_out: list[LeftOut] = []
        self._tree = tree
        self._rules = rules
        self._entries = 0
        self._bytes = 0

    def visit(self, folder: TreeNode, prefix: str, ancestors: tuple[str, ...]) -> None:
        ancestors = (*ancestors, folder.location)
        for name in self._names(folder):
            path = prefix + name
            node = self._tree.child(folder, name)
            if why := self._ignore_reason(path, node):
                self.left_out.append(LeftOut(path + "/" * (node.kind == "folder"), why))
            elif node.kind != "folder":
                self._add(path, node)
            elif node.location in ancestors:
                require_file(path, TreeNode("loop"))
            else:
                self.visit(node, path + "/", ancestors)

    def _names(self, folder: TreeNode) -> list[str]:
        names = []
        for name in self._tree.names(folder):
            # Links to folders multiply entries, even where they hold no file at all.
            self._entries += 1
            if self._entries > MAX_ENTRIES:
                raise _too_large(f"There are over {MAX_ENTRIES:,} files, folders and links.")
            names.append(name)
        return sorted(names)

    def _ignore_reason(self, path: str, node: TreeNode) -> str | None:
        # A link that cannot be followed may stand for a folder, so `build/` leaves it out too.
        is_folder = node.kind not in ("file", "special")
        return self._rules.reason(_nfc(path), is_folder=is_folder)

    def _add(self, path: str, node: TreeNode) -> None:
        require_file(path, node)
        normal_path(path)
        self.files.append((path, node))
        self._bytes += node.size
        if len(self.files) > MAX_FILES:
            raise _too_large(f"A bundle holds at most {MAX_FILES:,} files.")
        if self._bytes > MAX_BUNDLE_BYTES:
            raise _too_large(f"The bundle passes {MAX_BUNDLE_BYTES >> 20} MiB at {path!r}.")


def _nfc(path: str) -> str:
    """Normalise for matching. A path that is too long is refused here, which bounds the depth."""
    return normal_path(path) if len(path) > MAX_PATH_BYTES else unicodedata.normalize("NFC", path)


def _too_large(message: str) -> TooLargeError:
    return TooLargeError(message, hint=f"Name what the bundle does not need in {IGNORE_FILE}.")
