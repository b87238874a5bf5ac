"""What a digest covers, and which sets of files are refused."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from registry.core.bundle import Bundle, File, Listed, Listing, digest_of
from registry.errors import CorruptError, InputError, TooLargeError

VECTORS = json.loads((Path(__file__).parents[1] / "vectors" / "digests.json").read_bytes())
MIB = 2**20

# The suffix keeps files apart from folders, and the alphabet has one case and one Unicode form.
parts = st.text("ab-_ é日😀\u2028", min_size=1, max_size=3)
paths = st.lists(parts, min_size=1, max_size=3).map(lambda path: "/".join(path) + ".txt")
file_lists = st.lists(
    st.builds(File, paths, st.binary(max_size=20), st.booleans()),
    min_size=1,
    max_size=6,
    unique_by=lambda file: file.path,
)


def bundle_of(*paths):
    return Bundle(File(path, b"") for path in paths)


def listing_of(sizes):
    return Listing(Listed(f"f{n}", size, digest_of(b""), False) for n, size in enumerate(sizes))


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["case"])
def test_digests_match_the_vectors(vector):
    bundle = Bundle(File(f["path"], f["text"].encode(), f["executable"]) for f in vector["files"])
    assert bundle.listing.text == vector["listing"]
    assert bundle.digest == vector["digest"]


@given(file_lists, st.data())
def test_the_order_of_files_does_not_count(files, data):
    shuffled = Bundle(data.draw(st.permutations(files)))
    assert shuffled.digest == Bundle(files).digest
    assert list(shuffled) == sorted(files, key=lambda file: file.path.encode())


@given(file_lists)
def test_every_byte_path_and_executable_bit_counts(files):
    first, *rest = files
    variants = [
        files,
        [first._replace(data=first.data + b"\n"), *rest],
        [first._replace(data=first.data + b"\r"), *rest],
        [first._replace(path=first.path.replace(".txt", ".TXT")), *rest],
        [first._replace(executable=not first.executable), *rest],
        [*files, File(".empty", b"")],
    ]
    assert len({Bundle(variant).digest for variant in variants}) == len(variants)


def test_files_are_stored_under_their_composed_path_with_their_bytes_untouched():
    bundle = Bundle([File("cafe\u0301", "e\u0301\r\n".encode(), True)])
    assert len(bundle) == 1
    assert bundle.get("caf\u00e9") == File("caf\u00e9", "e\u0301\r\n".encode(), True)
    assert bundle.get("CAF\u00c9") is None


@pytest.mark.parametrize(
    ("path", "problem"),
    [
        *[(path, "empty, '.' or '..'") for path in ["", ".", "..", "./a", "a/../b", "a//b", "a/"]],
        *[(f"a{c}b", "control character") for c in "\x00\t\n\r\x1b\x1f\x7f\x85\x9f"],
        ("a\\b", "backslash"),
        ("/etc/passwd", "absolute"),
        ("a\udcff", "not valid UTF-8"),
        pytest.param("a" * 256, "longer than 255 bytes", id="256 letters"),
        pytest.param("é" * 128, "longer than 255 bytes", id="256 bytes"),
    ],
)
def test_a_bad_path_is_refused_by_name(path, problem):
    with pytest.raises(InputError) as refusal:
        bundle_of("fine", path)
    assert refusal.value.code == "bad_path"
    assert problem in refusal.value.message
    assert repr(path) in refusal.value.message
    assert refusal.value.details["path"].isascii()


@pytest.mark.parametrize("path", ["a" * 255, "...", "..a", ".hidden/x", " a b ", "-rf"])
def test_an_unusual_path_is_accepted(path):
    assert [file.path for file in bundle_of(path)] == [path]


@pytest.mark.parametrize(
    ("first", "second", "problem"),
    [
        ("README", "readme", "differ only in case"),
        ("Docs/a", "docs/b", "differ only in case"),
        ("x/Docs", "x/docs/b", "differ only in case"),
        ("\u00c9", "e\u0301", "differ only in case"),
        ("straße", "strasse", "differ only in case"),
        ("a", "a/b", "both a file and a folder"),
        ("a/b", "a/b/c/d", "both a file and a folder"),
        ("a", "a", "given twice"),
        ("caf\u00e9", "cafe\u0301", "Unicode form"),
        ("caf\u00e9/a", "cafe\u0301/b", "Unicode form"),
    ],
)
def test_colliding_paths_are_refused(first, second, problem):
    for pair in [(first, second), (second, first)]:
        with pytest.raises(InputError, match=problem) as refusal:
            bundle_of(*pair)
        assert refusal.value.code == "bad_path"


def test_a_bundle_needs_a_file():
    with pytest.raises(InputError) as refusal:
        Bundle([])
    assert refusal.value.code == "empty_bundle"


@pytest.mark.parametrize(
    ("at_limit", "over", "problem"),
    [
        ([0] * 10_000, [0] * 10_001, "at most 10,000 files"),
        ([16 * MIB], [16 * MIB + 1], "'f0' is over 16 MiB"),
        ([16 * MIB] * 4, [16 * MIB] * 4 + [1], "over 64 MiB unpacked"),
    ],
)
def test_limits_are_exact(at_limit, over, problem):
    assert len(listing_of(at_limit).files) == len(at_limit)
    with pytest.raises(TooLargeError, match=problem) as refusal:
        listing_of(over)
    assert refusal.value.code == "too_large"


@given(file_lists)
def test_a_listing_reads_back(files):
    listing = Bundle(files).listing
    assert Listing.verified(listing.text, listing.digest).files == listing.files


def test_a_change_to_any_character_of_a_listing_is_noticed():
    listing = bundle_of("a", "b/c").listing
    for index, character in enumerate(listing.text):
        for replacement in {"", "1", "\n"} - {character}:
            changed = listing.text[:index] + replacement + listing.text[index + 1 :]
            with pytest.raises(CorruptError):
                Listing.verified(changed, listing.digest)


HEADER = "registry-bundle-v1\n"
A, B = bundle_of("a", "b").listing.text.splitlines(keepends=True)[1:]


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(HEADER, id="no files"),
        pytest.param(A + B, id="no header"),
        pytest.param("registry-bundle-v2\n" + A, id="unknown version"),
        pytest.param(HEADER + B + A, id="unsorted"),
        pytest.param(HEADER + A + A, id="repeated"),
        pytest.param(HEADER + A + "stray\n", id="stray line"),
        pytest.param(HEADER + A.rstrip(), id="no last line end"),
        pytest.param(HEADER + A.replace("644", "777", 1), id="unknown mode"),
        pytest.param(HEADER + A.replace(" 0 ", " 00 "), id="padded size"),
        pytest.param(HEADER + A.replace(" 0 ", f" {17 * MIB} "), id="too large"),
        pytest.param(HEADER + A.replace(" a\n", " ../a\n"), id="leaves the folder"),
        pytest.param(HEADER + A.replace(" a\n", " e\u0301\n"), id="decomposed"),
    ],
)
def test_an_invalid_listing_is_refused_even_under_its_own_hash(text):
    with pytest.raises(CorruptError) as refusal:
        Listing.verified(text, digest_of(text.encode()))
    assert refusal.value.code == "corrupt"


def test_a_refusal_gives_the_whole_path_or_digest():
    with pytest.raises(InputError) as refusal:
        bundle_of("é/\n")
    assert refusal.value.details == {"path": r"\xe9/\n"}
    with pytest.raises(InputError, match="'x/Docs' and 'x/docs'"):
        bundle_of("x/Docs/a", "x/docs/b")
    for text in (HEADER, HEADER + A):
        with pytest.raises(CorruptError, match=digest_of(b"")):
            Listing.verified(text, digest_of(b""))
