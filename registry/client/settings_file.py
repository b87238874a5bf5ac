"""A user's settings file, in JSON or TOML, edited in memory without touching the rest.

Each edit is parsed again, and holds only if every other value and every comment is as it was.
"""

import copy
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from registry.client import jsonc, toml_edit
from registry.core.parsing import parse_json, parse_toml
from registry.errors import InputError

_CODE = "bad_agent_settings"


class SettingsFile:
    """`text` is None for a file that does not exist. It keeps line ends and a byte order mark."""

    def __init__(self, path: Path, text: str | None, *, code: str = _CODE) -> None:
        self.path, self._is_toml, self._code = path, path.suffix == ".toml", code
        self.text, self._values = text, self._parse(text or "")
        self._require([], dict, "an object")

    @classmethod
    def read(cls, path: Path) -> "SettingsFile":
        try:
            return cls(path, path.read_bytes().decode())
        except FileNotFoundError:
            return cls(path, None)
        except UnicodeDecodeError:
            raise InputError(
                f"{path} is not UTF-8.", code=_CODE, hint="Save it as UTF-8."
            ) from None

    def get(self, *keys: str | int) -> Any:
        """Return the value at these keys, or None."""
        return _at(self._values, keys)

    def items(self, *keys: str | int) -> list[Any]:
        """Return the list at these keys, or an empty one."""
        value = self.get(*keys)
        return value if isinstance(value, list) else []

    def put(self, keys: jsonc.Keys, value: Any) -> None:
        """Set a key, and add the objects that lead to it."""
        while keys[1:] and self.get(*keys[:-1]) is None:
            keys, value = keys[:-1], {keys[-1]: value}
        self._require(keys[:-1], dict, "an object")
        text = self.text or ""
        if self._is_toml:
            names = list(map(str, keys))
            text = toml_edit.delete(text, names) if isinstance(self.get(*keys), dict) else text
            text = toml_edit.put(text, names, value)
        else:
            if keys[-1] in self.get(*keys[:-1]):
                text = jsonc.delete(text, keys)
            elif not jsonc.without_comments(text).strip():
                text += "\n{}\n" if jsonc.comments(text) else "{}\n"
            text = jsonc.insert(text, keys, value)
        expected = copy.deepcopy(self._values)
        _at(expected, keys[:-1])[keys[-1]] = value
        self._accept(text, expected, keys)

    def append(self, keys: jsonc.Keys, value: Any) -> None:
        """Add an item to a JSON array, which is made if it is absent."""
        if self.get(*keys) is None:
            self.put(keys, [value])
            return
        self._require(keys, list, "an array")
        expected = copy.deepcopy(self._values)
        _at(expected, keys).append(value)
        self._accept(jsonc.insert(self.text or "", [*keys, 0], value), expected, keys)

    def delete(self, keys: jsonc.Keys) -> None:
        expected = copy.deepcopy(self._values)
        del _at(expected, keys[:-1])[keys[-1]]
        if not self._is_toml:
            self._accept(jsonc.delete(self.text or "", keys), expected, keys)
            return
        text = toml_edit.delete(self.text or "", list(map(str, keys)))
        # In TOML, a table with no header of its own disappears when its last key is deleted.
        found, above = self._parse(text), keys[:-1]
        while above and _at(expected, above) == {} and _at(found, above) is None:
            del _at(expected, above[:-1])[above[-1]]
            above = above[:-1]
        self._accept(text, expected, keys)

    def _accept(self, text: str, expected: Any, keys: jsonc.Keys) -> None:
        comments = toml_edit.comments if self._is_toml else jsonc.comments
        with suppress(InputError):
            values = self._parse(text)
            has_comments = sorted(comments(text)) == sorted(comments(self.text or ""))
            if has_comments and _exact(values) == _exact(expected):
                self.text, self._values = text, values
                return
        raise InputError(
            f"{_label(keys)} in {self.path} cannot be changed without changing something else.",
            code=self._code,
            hint="Nothing was written. Spell that part of the file more plainly, and try again.",
        )

    def _parse(self, text: str) -> Any:
        if self._is_toml:
            data = toml_edit.with_one_line_tables(text).encode()
            return parse_toml(data, str(self.path), code=self._code)
        bare = jsonc.without_comments(text).rstrip() or "{}"
        try:
            # As in JavaScript, the last of a repeated key counts.
            return json.loads(bare)
        except (ValueError, RecursionError):
            return parse_json(bare.encode(), str(self.path), code=self._code)

    def _require(self, keys: jsonc.Keys, kind: type, label: str) -> None:
        if not isinstance(self.get(*keys), kind):
            where = f"{_label(keys)} in " if keys else ""
            raise InputError(f"{where}{self.path} is not {label}.", code=self._code)


def _at(value: Any, keys: jsonc.Keys) -> Any:
    for key in keys:
        if isinstance(value, list) and isinstance(key, int) and key < len(value):
            value = value[key]
        else:
            value = value.get(key) if isinstance(value, dict) else None
    return value


def _exact(values: Any) -> str:
    """Return a form for exact comparison, in which 1 differs from true and NaN equals NaN."""
    return json.dumps(values, sort_keys=True, default=repr)


def _label(keys: jsonc.Keys) -> str:
    return json.dumps(".".join(map(str, keys)))
