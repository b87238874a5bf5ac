import gzip
import io
import struct
import subprocess
import tarfile
import tracemalloc
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from registry.content.bundles.archives import read_archive
from registry.content.bundles.ignore import refuse_forbidden_paths
from registry.core.bundle import MAX_FILE_BYTES, Bundle, File
from registry.errors import InputError
from registry.sdk.publishing.publish import read_path
from tests.support.programs import require

APPLE_DOUBLE = b"\0\5\x16\7\0\2\0\0"


def header(name, **fields):
    info = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(info, field, value)
    return info.tobuf()


def entry(name, data=b"x", **fields):
    return header(name, size=len(data), **fields) + data + bytes(-len(data) % 512)


def tar(*entries):
    return b"".join(entries) + bytes(1024)


def zipped(files, system=3, method=zipfile.ZIP_DEFLATED):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name, data in files.items():
            info = zipfile.ZipInfo(name)
            info.create_system = system
            archive.writestr(info, data, method)
    return out.getvalue()


def read(data):
    return read_archive(io.BytesIO(data))


def paths(data):
    return [file.path for file in read(data)]


@pytest.mark.parametrize("options", [["-c", "step"], ["-cz", "--format=pax", "-C", "step", "."]])
def test_a_real_tar_gives_the_folders_digest(tmp_path, options):
    folder = tmp_path / "step"
    for path in ["run.sh", "lib/" + "é" * 70, "a.log", "._plain", ".git/HEAD", "lib/m.pyc"]:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(path)
    (folder / ".registryignore").write_text("*.log\n")
    (folder / "run.sh").chmod(0o755)
    (folder / "hard").hardlink_to(folder / "run.sh")
    (folder / "alias").symlink_to("lib")
    (folder / "lib/up").symlink_to("../a.log")
    data = subprocess.check_output([require("tar"), "-f", "-", *options], cwd=tmp_path)
    assert read(data).listing.text == read_path(folder).bundle.listing.text
    assert len(read(data)) == 8


def test_a_folder_is_a_wrapper_unless_the_top_is_listed():
    assert paths(tar(entry("./lib/a"), entry("./._lib", APPLE_DOUBLE))) == ["a"]
    assert paths(tar(header("./", type=tarfile.DIRTYPE), entry("./lib/a"))) == ["lib/a"]


@pytest.mark.parametrize("source", ["skills/pdf", "./skills/pdf/"])
def test_a_tar_of_a_nested_folder_gives_that_folders_digest(tmp_path, source):
    (tmp_path / "skills/pdf/scripts").mkdir(parents=True)
    (tmp_path / "skills/pdf/scripts/go.sh").write_text("echo")
    data = subprocess.check_output([require("tar"), "-czf", "-", source], cwd=tmp_path)
    assert read(data).digest == read_path(tmp_path / source).bundle.digest


def test_zips_from_finder_and_windows():
    expected = Bundle([File("lib/café", b"x")]).digest
    finder = zipped({"s/lib/cafe??": b"x", "__MACOSX/s/._lib": b"", "s/._a": APPLE_DOUBLE})
    assert read(finder.replace(b"cafe??", "cafe\u0301".encode())).digest == expected
    windows = zipped({"s\\lib\\": b"", "s\\lib\\caf?": b"x"}, system=0)
    assert read(windows.replace(b"caf?", "café".encode("cp437"))).digest == expected


def test_a_zip_keeps_modes_and_links():
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name, mode, data in [("a", 0o100755, b"x"), ("b", 0o120777, b"a")]:
            info = zipfile.ZipInfo(name)
            info.external_attr = mode << 16
            archive.writestr(info, data)
    assert list(read(out.getvalue())) == [File("a", b"x", True), File("b", b"x", True)]


def stated(size, field=24):
    """A zip with one field of its central directory changed: by default, the unpacked size."""
    data = bytearray(zipped({"a": b"x" * 1000}))
    struct.pack_into("<I", data, data.rindex(b"PK\1\2") + field, size)
    return bytes(data)


def link(target, kind=tarfile.SYMTYPE):
    return tar(entry("s/a"), header("s/l", type=kind, linkname=target))


def zipped_fifo():
    out, info = io.BytesIO(), zipfile.ZipInfo("p")
    info.external_attr = 0o010644 << 16
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr(info, b"")
    return out.getvalue()


REFUSED = {
    "parent": (tar(entry("../a")), "bad_path", "../a"),
    "absolute": (tar(entry("/a")), "bad_path", "/a"),
    "drive": (zipped({"C:\\a": b""}, system=0), "bad_path", "C:/a"),
    "twice": (tar(entry("a"), entry("./a")), "bad_path", "twice"),
    "file and folder": (tar(entry("a"), entry("a/b")), "bad_path", "both"),
    "folder and file": (tar(entry("a/b"), entry("a"), entry("c")), "bad_path", "also a folder"),
    "long name": (tar(entry("./" * 600 + "a")), "bad_path", "too long"),
    "long target": (link("./" * 600 + "a"), "bad_path", "too long"),
    "zipped fifo": (zipped_fifo(), "special_file", "'p'"),
    "absolute link": (link("/a"), "bad_link", "leaves"),
    "link out": (link("../x"), "bad_link", "leaves"),
    "link far out": (link("../../s/a"), "bad_link", "leaves"),
    "link loop": (link("l"), "bad_link", "loops"),
    "folder loop": (link("."), "bad_link", "loops"),
    "hard link": (link("gone", tarfile.LNKTYPE), "bad_link", "does not exist"),
    "fifo": (tar(header("p", type=tarfile.FIFOTYPE)), "special_file", "'p'"),
    "sparse": (tar(entry("a", pax_headers={"GNU.sparse.major": "1"})), "bad_archive", "sparse"),
    "cut": (entry("a"), "bad_archive", "ends early"),
    "joined": (tar(entry("a")) * 2, "bad_archive", "after its end"),
    "checksum": (gzip.compress(tar(entry("a")))[:-8] + bytes(8), "bad_archive", "CRC"),
    "negative": (tar(header("a", pax_headers={"size": "-512"})), "bad_archive", "negative"),
    "tar bomb": (header("a", size=2**32), "too_large", "unpacks"),
    "header bomb": (header("a", size=2**27, type=b"x"), "too_large", "headers"),
    "zip bomb": (stated(MAX_FILE_BYTES + 1), "too_large", "'a'"),
    "understated": (stated(10), "bad_archive", "CRC"),
    "overstated": (stated(2000), "bad_archive", "shorter"),
    "overlap": (stated(2**20, field=20), "bad_archive", "overlap"),
    "encrypted": (stated(1, field=8), "bad_archive", "encrypted"),
    "listing bomb": (zipped({f"{n:060000}": b"" for n in range(140)}), "too_large", "too many"),
    "deep": (tar(*[entry(f"{n}/" + "a/" * 500 + "b") for n in range(102)]), "too_large", "50,000"),
    "bzip2": (zipped({"a": b"x"}, method=zipfile.ZIP_BZIP2), "bad_archive", "Deflate"),
    "empty": (tar(), "empty_bundle", "no file"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refusals_name_their_cause(case):
    data, code, words = REFUSED[case]
    with pytest.raises(InputError) as caught:
        read(data)
    assert caught.value.code == code
    assert words in caught.value.message


@pytest.mark.parametrize(
    "pack", [lambda d: zipped({"a": d}), lambda d: gzip.compress(tar(entry("a", d)))]
)
def test_memory_stays_near_the_unpacked_size(pack):
    data = pack(bytes(2**23))
    tracemalloc.start()
    try:
        read(data)
        assert tracemalloc.get_traced_memory()[1] < 1.4 * 2**23
    finally:
        tracemalloc.stop()


PLAIN = tar(entry("é/a"), header("é/b", type=tarfile.SYMTYPE, linkname="a"))


@settings(max_examples=200)
@given(
    st.sampled_from([PLAIN, gzip.compress(PLAIN, mtime=0), zipped({"é": b"x" * 9, "b/c": b""})]),
    st.lists(st.tuples(st.integers(0, 4095), st.binary(max_size=4)), min_size=1, max_size=3),
)
def test_a_damaged_archive_is_a_bundle_or_an_input_error(archive, damage):
    data = bytearray(archive)
    for position, noise in damage:
        start = position % len(archive)
        data[start : start + (len(noise) or len(data))] = noise
    try:
        outcome = read(bytes(data))
    except InputError as error:
        outcome = error
    assert isinstance(outcome, Bundle) or outcome.message.encode()


@pytest.mark.parametrize("path", [".git", "a/.GIT/config", "__pycache__/a", "a/b.pyc"])
def test_forbidden_paths(path):
    refuse_forbidden_paths(Bundle([File(".gitignore", b""), File("a.pyc.md", b"")]))
    with pytest.raises(InputError) as caught:
        refuse_forbidden_paths(Bundle([File(path, b"")]))
    assert (caught.value.code, caught.value.details) == ("forbidden_path", {"path": path})
