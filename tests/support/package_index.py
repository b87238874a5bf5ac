"""A loopback index of wheels and npm packages, which tests fill."""

import base64
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest


class PackageIndex:
    """`env` points uv and npm here. `files` are the downloads by name, and `requests` the paths.

    With `password` set, only the user `user` with that password is served. `on_download` is
    called with a file's name before it is sent. A file in `unavailable` is answered with 503.
    """

    def __init__(self, url, cache):
        self.url, self.files, self.requests = url, {}, []
        self.password, self.on_download = None, lambda name: None
        self.unavailable, self._projects, self._npm = set(), {}, {}
        self.env = {
            "UV_DEFAULT_INDEX": f"{url}/simple",
            "UV_CACHE_DIR": str(cache / "uv"),
            "NPM_CONFIG_REGISTRY": f"{url}/npm/",
            "NPM_CONFIG_CACHE": str(cache / "npm"),
            "NPM_CONFIG_FETCH_RETRIES": "0",
            "PIP_CONFIG_FILE": "/dev/null",
            "PIP_EXTRA_INDEX_URL": "",
            "PIP_FIND_LINKS": "",
        }

    def wheel(self, name, version, files=None, requires=()):
        """Add a wheel, by default of one module with VERSION. Return its hashed requirement."""
        module = name.replace("-", "_")
        info = f"{module}-{version}.dist-info"
        files = {
            **(files or {f"{module}.py": f"VERSION = {version!r}\n"}),
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            + "".join(f"Requires-Dist: {each}\n" for each in requires),
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
        data = io.BytesIO()
        with zipfile.ZipFile(data, "w") as archive:
            for path, text in files.items():
                archive.writestr(zipfile.ZipInfo(path), text)
        return self._add(name, version, f"{module}-{version}-py3-none-any.whl", data.getvalue())

    def sdist(self, name, version, files):
        """Add a source package. Return its hashed requirement."""
        info = {"PKG-INFO": f"Metadata-Version: 2.2\nName: {name}\nVersion: {version}\n"}
        stem = f"{name}-{version}"
        return self._add(name, version, f"{stem}.tar.gz", _tarball(stem, info | files))

    def npm(self, name, version, files=None, **manifest):
        """Add an npm package, by default one that exports `version`. Return its lock entry."""
        manifest = {"name": name, "version": version, **manifest}
        files = files or {"index.js": f"exports.version = {version!r};\n"}
        data = _tarball("package", {"package.json": json.dumps(manifest), **files})
        file = f"{name.rpartition('/')[2]}-{version}.tgz"
        self.files[file] = data
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(data).digest()).decode()
        dist = {"tarball": f"{self.url}/npm/{name}/-/{file}", "integrity": integrity}
        self._npm.setdefault(name, {})[version] = manifest | {"dist": dist}
        kept = {key: manifest[key] for key in ("dependencies", "bin") if key in manifest}
        return {"version": version, "integrity": integrity, **kept}

    def _add(self, name, version, file, data):
        self.files[file] = data
        digest = hashlib.sha256(data).hexdigest()
        self._projects.setdefault(name, {})[file] = digest
        return f"{name}=={version} --hash=sha256:{digest}\n"

    def answer(self, path, authorization):
        self.requests.append(path)
        wanted = "Basic " + base64.b64encode(f"user:{self.password}".encode()).decode()
        if self.password and authorization != wanted:
            return 401, "text/plain", b""
        kind, _, name = unquote(path).strip("/").partition("/")
        if (file := name.rpartition("/")[2]) in self.files:
            self.on_download(file)
            if file in self.unavailable:
                return 503, "text/plain", b""
            return 200, "application/octet-stream", self.files[file]
        if kind == "simple" and name in self._projects:
            links = self._projects[name].items()
            page = "".join(f'<a href="/files/{f}#sha256={digest}">{f}</a>' for f, digest in links)
            return 200, "text/html", page.encode()
        if kind == "npm" and (versions := self._npm.get(name)):
            page = {"name": name, "versions": versions, "dist-tags": {"latest": [*versions][-1]}}
            return 200, "application/json", json.dumps(page).encode()
        return 404, "text/plain", b""


def npm_lock(**entries):
    """Return package.json and package-lock.json for entries that `PackageIndex.npm` returned."""
    root = {"name": "step", "dependencies": {n: e["version"] for n, e in entries.items()}}
    packages = {"": root} | {f"node_modules/{name}": entry for name, entry in entries.items()}
    lock = {"name": "step", "lockfileVersion": 3, "requires": True, "packages": packages}
    return {"package.json": json.dumps(root), "package-lock.json": json.dumps(lock)}


def _tarball(top, files):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(f"{top}/{path}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


@pytest.fixture
def package_index(tmp_path_factory, monkeypatch):
    """An empty index, which uv and npm use for the length of the test."""
    with serving_index(tmp_path_factory.mktemp("installers")) as index:
        for name, value in index.env.items():
            monkeypatch.setenv(name, value)
        yield index


@contextmanager
def serving_index(cache):
    """Serve an empty index. `cache` is a folder for the installers' own caches."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            status, kind, data = index.answer(self.path, self.headers.get("Authorization"))
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(data)))
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(data)

        do_GET = do_HEAD = respond  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        index = PackageIndex(url, cache)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield index
        finally:
            server.shutdown()
