import pytest

from registry.content.bundles.warnings import bundle_warnings
from registry.content.review.hints import find_hints
from registry.core.bundle import Bundle, File

OTHERS = ["lib.inc", "common", "bin/tool.py", "data.json"]


@pytest.mark.parametrize(
    ("path", "line", "is_callers"),
    [
        ("a.sh", ". ./lib.inc", True),
        ("a.sh", 'true && source "lib.inc"\r', True),
        ("a.sh", "source common", True),
        ("a.sh", "x=$(python3 bin/tool.py)", True),
        ("a.sh", "jq . <data.json", True),
        ("bin/a.sh", "./tool.py", True),
        ("bin/a.sh", ". ../lib.inc", True),
        ("a.py", "subprocess.run([sys.executable, 'bin/tool.py'])", True),
        ("a.py", "json.load(open('data.json'))", True),
        ("a.js", "execSync('python3 bin/tool.py')", True),
        ("a.sh", '. "$(dirname "$0")/lib.inc"', False),
        ("a.sh", 'cd "$(dirname "$0")"\n. ./lib.inc', False),
        ("a.sh", "echo see bin/tool.py; make common # . ./lib.inc", False),
        ("a.sh", ". ./absent.inc", False),
        ("a.py", "open(HERE / 'data.json'); open(os.path.join(HERE, 'data.json'))", False),
        ("a.js", "require('./data.json')", False),
        ("a.md", "Run `python bin/tool.py`.", False),
    ],
)
def test_publish_and_review_point_at_a_path_that_means_the_callers_file(path, line, is_callers):
    bundle = Bundle([File(path, f"\n{line}\n".encode()), *(File(each, b"") for each in OTHERS)])
    hinted = [(hint.path, hint.line) for hint in find_hints(bundle) if hint.kind == "callers_file"]
    warned = [each for each in bundle_warnings(bundle) if "line 2 uses the caller's" in each.detail]
    assert (hinted, len(warned)) == ([(path, 2)] * is_callers, is_callers)
