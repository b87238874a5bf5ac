"""What a bundle declares, as the verdict and the gate read it."""

from collections.abc import Iterator

from registry.core.bundle import Bundle, File
from registry.core.graph_steps import GRAPH_FILE, graph_steps
from registry.core.manifests import Manifest, manifests_in
from registry.core.scripts import has_own_packages, lock_beside, packages_of, scripts_in, shebang_of
from registry.core.step import Locks, Step
from registry.core.verdict import Requirements
from registry.errors import InputError


def requirements_of(bundle: Bundle, step: Step) -> Requirements:
    """Return the parts of a bundle that the verdict depends on."""
    # A bundle with scripts is also a step, which runs whatever becomes of its graph.
    is_graph = bundle.get(GRAPH_FILE) and not scripts_in(bundle)
    return Requirements(
        dependencies=tuple(step.needs.steps.values()),
        has_checks=bool(step.checks),
        all_proven=len(step.proven) == len(step.checks),
        unlocked=next((manifest.path for manifest in unlocked_manifests(bundle, step)), None),
        graph_steps=tuple(graph_steps(bundle)) if is_graph else (),
    )


def unlocked_manifests(bundle: Bundle, step: Step) -> Iterator[Manifest]:
    """Yield the manifests that name packages of a kind for which `[packages]` has no lock."""
    for manifest in manifests_in(bundle):
        is_locked = getattr(step.packages, manifest.kind, None) is not None
        if not is_locked and (manifest.requirements or manifest.error):
            yield manifest


def lacks_lock(bundle: Bundle, step: Step, file: File) -> bool:
    """Return whether a script's block or shebang asks for packages that no lock provides."""
    shebang, locks = shebang_of(file.data), step.packages or Locks()
    if shebang and shebang.from_lock == "node":
        return not locks.node
    if not has_own_packages(file) or locks.python or lock_beside(bundle, file.path):
        return False
    options = shebang.arguments if shebang and shebang.name == "uv" else ()
    if (shebang and shebang.from_lock) or any(o.startswith(("--with", "-w")) for o in options):
        return True
    try:
        return bool((named := packages_of(bundle, file)) and named.requirements)
    except InputError:
        return True
