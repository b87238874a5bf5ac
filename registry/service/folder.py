"""A step's folder on the service: the files that it starts with, and what it changed there."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from registry.core.bundle import digest_of
from registry.errors import InputError, RegistryError
from registry.runner.remote.transfer import (
    PLAIN_FILE,
    PLAIN_FOLDER,
    FileContent,
    FileReader,
    inner_path,
    is_within,
    put,
    set_mode,
    uncollected,
)
from registry.runner.remote.unix_call import Json
from registry.service.request import RunRequest
from registry.service.secrets import Secrets


class StepFolder:
    """`path` is where its files are, which can differ once the step has run."""

    def __init__(self, path: Path, request: RunRequest) -> None:
        self.path, self._request = path, request
        #: The files that came from the caller, and the empty placeholders for declared outputs.
        self._given: dict[str, FileContent] = {}
        self._placeholders: set[str] = set()

    def fill(self, declared: Collection[str], *, has_secrets: bool) -> None:
        """Write the request's files. `declared` are the paths that the step says it writes.

        A step with secrets gets no executable file.
        """
        request, made = self._request, dict[str, FileContent]()
        contents = {**request.existing, **request.files}

        def add(path: str, data: bytes | None) -> None:
            for parent in (each.as_posix() for each in Path(path).parents[-2::-1]):
                if not made.setdefault(parent, FileContent(PLAIN_FOLDER)).is_folder:
                    raise InputError(f"{parent!r} is sent as a file.", code="bad_path")
            plain = PLAIN_FOLDER if data is None else PLAIN_FILE
            allowed = 0o666 if has_secrets and data is not None else 0o777
            # The owner always gets read access, since the service must be able to read it back.
            mode = plain & ~0o277 | request.modes.get(path, plain) & allowed
            made.setdefault(path, FileContent(mode, data or b""))

        for path in sorted({*contents, *request.modes} - {"."}):
            add(path, contents.get(path))
        self._given = dict(made)
        for text in declared:
            if (path := inner_path(text)) not in (".", *made):
                add(path, b"" if Path(path).suffix and not text.endswith("/") else None)
        for path, item in made.items():
            put(self.path, path, item, seen=None)
            if path not in self._given and not item.is_folder:
                self._placeholders.add(path)
                os.utime(self.path / path, (0, 0))
        for path, item in reversed(made.items()):
            set_mode(self.path, path, item.mode)

    def collect(self, secrets: Secrets) -> Json:
        """Return the answer's fields on files: what may leave, and why each other path may not."""
        request, given = self._request, self._given
        after, errors = self._read(request.collect)
        for path, item in after.items():
            if item != given.get(path) and any(map(secrets.occur_in, (item.data, path.encode()))):
                errors[path] = RegistryError(f"{path!r} holds a secret.", code="secret_in_file")
        changed = list(self._changed(request.collect, after, errors))
        errors |= self._moved_out(changed, after)
        # A caller that sends no `modes` may not have kept what it sent, so return that too.
        returned = {*changed, *(() if request.modes else request.files)}
        answer: Json = {"files": {}, "changes": {}}
        for path, item in after.items():
            if path in returned and not item.is_folder and not is_within(path, errors):
                self._add_file(answer, path, item.data, errors)
        for path in changed:
            old, new = given.get(path), after.get(path)
            answer["changes"][path] = {
                "mode": new and new.mode,
                "old_mode": old and old.mode,
                "old_digest": digest_of(old.data) if old and not old.is_folder else None,
            }

        def masked(text: str) -> str:
            return secrets.masked(text.encode(errors="replace")).decode(errors="replace")

        left = (uncollected(path, error) for path, error in errors.items())
        return answer | {"uncollected": [{k: masked(v) for k, v in each.items()} for each in left]}

    def _read(
        self, paths: Collection[str]
    ) -> tuple[dict[str, FileContent], dict[str, RegistryError]]:
        reader = FileReader(self.path, self._given)
        for path in paths:
            reader.read(path)
        items = {p: item for p, item in reader.items.items() if not self._is_placeholder(p)}
        errors = {p: error for p, error in reader.errors.items() if error.code != "no_such_path"}
        for path in paths:
            if path not in items and path not in errors and path not in self._given:
                errors[path] = InputError(f"The step made no {path!r}.", code="no_such_path")
        items.pop(".", None)
        return items, errors

    def _is_placeholder(self, path: str) -> bool:
        """Say whether this is an untouched placeholder. Its mtime stays 0 until the step writes."""
        return path in self._placeholders and (self.path / path).lstat().st_mtime == 0

    def _changed(
        self,
        roots: Collection[str],
        after: dict[str, FileContent],
        errors: dict[str, RegistryError],
    ) -> Iterator[str]:
        for path in sorted({*after, *self._given}):
            is_known = is_within(path, roots) and not is_within(path, errors)
            if is_known and after.get(path) != self._given.get(path):
                yield path

    def _moved_out(
        self, changed: list[str], after: dict[str, FileContent]
    ) -> dict[str, RegistryError]:
        """Return an error if the step removed a collected file and wrote one that is not collected.

        That may be a rename, and applying only the removal would lose the caller's data.
        """
        gone = [path for path in changed if path not in after and not self._given[path].is_folder]
        if not gone or "." in self._request.collect:
            return {}
        everything, errors = self._read(["."])
        files = [p for p, item in everything.items() if item.data and item != self._given.get(p)]
        for path in (*files, *errors):
            if not is_within(path, self._request.collect):
                message = f"The step removed {gone[0]!r}, and wrote {path!r}: collect that too."
                return {path: RegistryError(message, code="incomplete")}
        return {}

    def _add_file(
        self, answer: Json, path: str, data: bytes, errors: dict[str, RegistryError]
    ) -> None:
        for name, text in self._request.encode("files", data).items():
            answer.setdefault(name, {})[path] = text
        if path in answer.get("files_base64", ()):
            del answer["files"][path]
            message = f"{path!r} is not UTF-8 text. Over HTTP, `files_base64` has it."
            errors[path] = RegistryError(message, code="not_text")
