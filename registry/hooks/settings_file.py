"""One of an agent's settings files, in JSON or TOML, edited in memory without touching the rest."""

import json
from pathlib import Path
from typing import Any

import tomlkit

from registry.errors import InputError
from registry.text import jsonc
from registry.text.config import parse_json, parse_toml

_CODE = "bad_agent_settings"


class SettingsFile:
    """`text` is None for a file that does not exist. It keeps line ends and a byte order mark."""

    def __init__(self, path: Path, text: str | None) -> None:
        self.path, self._is_toml = path, path.suffix == ".toml"
        self._update(text)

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
        value: Any = self._values
        for key in keys:
            if isinstance(value, list) and isinstance(key, int) and key < len(value):
                value = value[key]
            else:
                value = value.get(key) if isinstance(value, dict) else None
        return value

    def items(self, *keys: str | int) -> list[Any]:
        """Return the list at these keys, or an empty one."""
        value = self.get(*keys)
        return value if isinstance(value, list) else []

    def put(self, keys: jsonc.Keys, value: Any) -> None:
        """Set a key, and add the objects that lead to it."""
        while keys[1:] and self.get(*keys[:-1]) is None:
            keys, value = keys[:-1], {keys[-1]: value}
        self._require(keys[:-1], dict, "an object")
        if self._is_toml:
            self._edit_toml(keys, value)
        else:
            if keys[-1] in self.get(*keys[:-1]):
                self.delete(keys)
            text = self.text if jsonc.without_comments(self.text or "").strip() else None
            self._update(jsonc.insert(text or f"{self.text or ''}{{}}\n", keys, value))

    def append(self, keys: jsonc.Keys, value: Any) -> None:
        """Add an item to a JSON array, which is made if it is absent."""
        if self.get(*keys) is None:
            self.put(keys, [value])
        else:
            self._require(keys, list, "an array")
            self._update(jsonc.insert(self.text or "", [*keys, 0], value))

    def delete(self, keys: jsonc.Keys) -> None:
        if self._is_toml:
            self._edit_toml(keys, None)
        else:
            self._update(jsonc.delete(self.text or "", keys))

    def _edit_toml(self, keys: jsonc.Keys, value: Any) -> None:
        text = self.text or ""
        mark, is_crlf = text[: text.startswith("\ufeff")], "\r\n" in text
        table: Any = (document := tomlkit.parse(text.removeprefix(mark).replace("\r\n", "\n")))
        for key in keys[:-1]:
            table = table[key]
        if value is None:
            del table[keys[-1]]
        else:
            table[keys[-1]] = value
        text = tomlkit.dumps(document)
        self._update(mark + (text.replace("\n", "\r\n") if is_crlf else text))

    def _update(self, text: str | None) -> None:
        self.text = text
        if self._is_toml:
            self._values = parse_toml((text or "").encode(), str(self.path), code=_CODE)
        else:
            bare = jsonc.without_comments(text or "").rstrip() or "{}"
            self._values = parse_json(bare.encode(), str(self.path), code=_CODE)
            self._require([], dict, "an object")

    def _require(self, keys: jsonc.Keys, kind: type, label: str) -> None:
        if not isinstance(self.get(*keys), kind):
            where = f"{json.dumps('.'.join(map(str, keys)))} in " if keys else ""
            raise InputError(f"{where}{self.path} is not {label}.", code=_CODE)
