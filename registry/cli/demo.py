"""The walkthrough that `registry demo` prints. Each command runs, and its exit code is checked."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import registry
from registry.cli import output
from registry.errors import RegistryError
from registry.testing.keys import BrowserKey
from registry.testing.registry import LocalRegistry

_NAME = "append-row"
_REFUSED = RegistryError.exit_code
_TABLE = "# Results\n\n| Run | Score |\n|---|---|\n"


def run_demo(*, keep: bool) -> None:
    """Run the walkthrough. With `keep`, then serve until interrupted."""
    local: LocalRegistry = LocalRegistry(wrap=lambda app: BrowserKey(app, lambda: local.key))
    with local:
        demo = _Demo(local)
        output.print_out(
            "This is a throw-away registry. Its approver, Ada, is a software key.",
            "In a real one, only a person who touches a passkey or a security key can approve.",
        )
        demo.walk_through()
        if keep:
            demo.keep_serving()
        else:
            output.print_out("", "To try the review pages, with no passkey: registry demo --keep")
            output.print_out("To start a registry of your own: registry serve")


class _Demo:
    def __init__(self, local: LocalRegistry) -> None:
        self._registry = local
        self._folder = local.folder / "work"
        self._env = local.env | {"REGISTRY_HOME": str(local.folder / "home")}
        shutil.copytree(_example_folder(), self._folder / _NAME, copy_function=shutil.copy)
        (self._folder / "results.md").write_text(_TABLE)

    def walk_through(self) -> None:
        self._heading("1. An agent publishes a step. No one has seen it, so it is refused.")
        self._run("publish", f"./{_NAME}")
        self._run("check", _NAME, expect=_REFUSED)

        self._heading("2. Ada approves those exact bytes. Its checks pass, and it runs.")
        self._approve()
        self._run("health", _NAME)
        self._run("run", _NAME, "--", "--row", "first | 0.91")

        self._heading("3. One character of its README changes. The name is refused again.")
        self._edit("README.md", "!")
        self._run("run", _NAME, "--", "--row", "never | 0", expect=_REFUSED)

        self._heading("4. Callers that ask for the approved bytes keep working.")
        self._run("run", f"{_NAME}@approved", "--", "--row", "old bytes | 0.92")

        self._heading("5. Ada approves the change, and the name runs again.")
        self._approve()
        self._run("run", _NAME, "--", "--row", "new bytes | 0.93")

        self._heading("6. A revocation stops it at once, and publishing does not undo that.")
        self._run("revoke", _NAME, "--reason", "found a bug")
        self._run("publish", f"./{_NAME}")
        self._run("run", _NAME, "--", "--row", "never | 0", expect=_REFUSED)

        self._heading("Only the approved runs left a row:")
        output.print_out(
            *(f"  {line}" for line in (self._folder / "results.md").read_text().splitlines())
        )

    def keep_serving(self) -> None:
        self._heading("Your turn. Here is an approved version, and an edit that waits for you.")
        self._edit("README.md", "\nThe bug is fixed.\n")
        self._approve()
        self._edit("append_row.py", "\n# Would you approve this line?\n")
        exports = " ".join(f"{key}={shlex.quote(value)}" for key, value in self._env.items())
        output.print_out(
            "",
            f"Open {self._registry.url} and sign in. Review {_NAME}, and approve it.",
            "The software key answers for the passkey there, so you need none.",
            "",
            "To use it from another terminal:",
            f"  export {exports}",
            f"  cd {shlex.quote(str(self._folder))}",
            f"  registry run {_NAME} -- --row 'mine | 1.0'",
            "",
            "Ctrl-C stops it, and deletes everything.",
        )
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            while True:
                signal.pause()

    def _heading(self, title: str) -> None:
        output.print_out("", title)

    def _approve(self) -> None:
        self._registry.approve(_NAME)
        output.print_out("  (Ada's software key signs the digest)")

    def _edit(self, path: str, addition: str) -> None:
        with (self._folder / _NAME / path).open("a") as file:
            file.write(addition)
        self._run("publish", f"./{_NAME}")

    def _run(self, *words: str, expect: int = 0) -> None:
        output.print_out(f"  $ registry {shlex.join(words)}")
        # The step needs a python3, and this interpreter's folder is sure to have one.
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
        done = subprocess.run(
            [sys.executable, "-m", "registry", *words],
            cwd=self._folder,
            env=os.environ | self._env | {"PATH": path},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        lines = done.stdout.splitlines()
        if done.returncode == expect:
            lines = [line for line in lines if not line.lstrip().startswith(("review:", "next:"))]
        output.print_out(*(f"    {line}" for line in lines))
        if done.returncode != expect:
            message = f"That command exited with {done.returncode}, and {expect} was expected."
            raise RegistryError(message, code="demo_failed")


def _example_folder() -> Path:
    package = Path(registry.__file__).parent
    installed = package / "_examples" / _NAME
    return installed if installed.is_dir() else package.parent / "examples" / _NAME
