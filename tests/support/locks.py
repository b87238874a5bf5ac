"""Small locks and bundles with packages, which need no index."""

import json

from registry.core.bundle import Bundle, File

A, B = "sha256:" + "a" * 64, "sha256:" + "b" * 64
INTEGRITY = "sha512-" + "A" * 86 + "=="
BLOCK = '# /// script\n# dependencies = ["top==1.0"]\n# ///\n'


def bundle_of(files):
    return Bundle(
        File(path, data if isinstance(data, bytes) else data.encode())
        for path, data in files.items()
    )


def python_step(*requirements, lock="requirements.lock"):
    """Return a step's files. A requirement that has no hash gets the hash `A`."""
    lines = (each if "--hash" in each else f"{each} --hash={A}" for each in requirements)
    step = f'[packages]\npython = "{lock}"\n'
    return {"run.py": "print(1)\n", "step.toml": step, lock: "\n".join(lines) + "\n"}


def package_lock(**entries):
    packages = {
        f"node_modules/{name}": {"version": "1.0.0", "integrity": INTEGRITY} | entry
        for name, entry in entries.items()
    }
    packages = {
        place: {key: value for key, value in entry.items() if value is not None}
        for place, entry in packages.items()
    }
    return json.dumps({"lockfileVersion": 3, "packages": {"": {}} | packages})
