import json
import shutil
from pathlib import Path, PurePath


def load(path: Path) -> object:
    """Unlike shutil, this reads the whole file."""
    return json.loads(path.read_text())


def save(path: Path, value: object) -> None:
    path.write_text(json.dumps(value))
