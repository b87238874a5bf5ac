"""The links, `.venv` and `node_modules`, that join an installed skill to its locked packages."""

import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from registry.client.session import Session
from registry.core.bundle import Bundle
from registry.core.step import read_step
from registry.runner.packages.environments import built, environment_for
from registry.runner.packages.installers import Installer, PackagesError, show_progress
from registry.runner.packages.recipes import Recipe, recipes_of
from registry.runner.packages.store import Store
from registry.sdk.skills.differences import Difference, DiskEntry


@contextmanager
def built_environments(session: Session, bundle: Bundle) -> Iterator[dict[str, str]]:
    """Build a bundle's environments, and yield the name of the one that each link leads to."""
    store, installer = Store(session.settings.home.cache), Installer(progress=show_progress)
    with ExitStack() as stack:
        names = {}
        for path, recipe in _recipes(bundle).items():
            if any(f"{file.path}/".startswith(f"{path}/") for file in bundle):
                message = f"The bundle has a {path} of its own, as well as a lock."
                raise PackagesError(message, hint="Remove one, and publish again.")
            environment = environment_for(recipe, store, installer)
            stack.enter_context(built(environment, store, installer, offline=session.is_offline))
            names[path] = environment.name
        yield names


def set_links(
    session: Session, folder: Path, found: list[DiskEntry], names: dict[str, str]
) -> bool:
    """Make these the folder's only links to environments, and say whether that changed it."""
    store = Store(session.settings.home.cache)
    wanted = {path: _target(store, name) for path, name in names.items()}
    present = {each.path: each.location.readlink() for each in found if each.environment}
    for path, _ in present.items() - wanted.items():
        (folder / path).unlink()
    for path, target in wanted.items() - present.items():
        (folder / path).symlink_to(target)
    for path, name in names.items():
        store.note_link(name, folder / path)
    return present != wanted


def stale_links(session: Session, bundle: Bundle, found: list[DiskEntry]) -> list[Difference]:
    """Return the links that lead to anything but an unchanged environment of this lock."""
    links = [each for each in found if each.environment]
    store, recipes = Store(session.settings.home.cache), _recipes(bundle) if links else {}

    def is_sound(link: DiskEntry, name: str) -> bool:
        is_of_lock = link.path in recipes and name.startswith(recipes[link.path].prefix)
        is_ours = link.location.readlink() == _target(store, name)
        return is_of_lock and is_ours and store.is_intact(name)

    detail = "it is not this lock's environment, as it was built here"
    return [Difference(e.path, "changed", detail) for e in links if not is_sound(e, e.environment)]


def _recipes(bundle: Bundle) -> dict[str, Recipe]:
    """Node's link is at the top, where every script finds it, and beside the lock."""
    recipes = {}
    for recipe in recipes_of(bundle, read_step(bundle)):
        if recipe.lock and recipe.kind == "python":
            recipes[".venv"] = recipe
        elif recipe.lock:
            beside = posixpath.join(posixpath.dirname(recipe.lock.path), "node_modules")
            recipes |= {"node_modules": recipe, beside: recipe}
    return recipes


def _target(store: Store, name: str) -> Path:
    return store.files(name) / ("node_modules" if name.startswith("node") else "")
