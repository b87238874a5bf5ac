"""`--fast`: the tests to run while you work, in about a minute and a half."""

from pathlib import Path

TESTS = Path(__file__).parents[1]

# A test that asks for one of these starts a server or a browser.
SERVER_FIXTURES = {
    *(
        "bench",
        "browser",
        "firefox",
        "fronted_registry",
        "machine",
        "new_database",
        "new_module_database",
    ),
    *("postgres", "sqlite_registry", "_deployment"),
}
# These run on SQLite all the same, since most changes can break them.
CORE = (
    "client/test_distrust.py",
    "runner/test_gate.py",
    "server/test_appending.py",
    "server/test_authority.py",
    "server/test_routes.py",
)
# These take seconds each without any such fixture.
SLOW = (
    "benchmarks/",
    "cli/test_demo.py",
    "cli/test_getting_started.py",
    "docs/test_quick_starts.py",
    "examples/",
    "agents/hooks/test_decisions.py",
    "release/test_manuals.py",
    "scripts/test_neuter.py",
    "server/test_serving.py",
    "service/test_setup.py",
    "test_main_job.py",
    "test_real_repository.py",
    "testing/",
    "core/test_model.py",
)


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="only unit tests, and the core on SQLite")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--fast"):
        config.hook.pytest_deselected(items=[item for item in items if not is_fast(item)])
        items[:] = filter(is_fast, items)


def is_fast(item):
    path = item.path.relative_to(TESTS).as_posix()
    if path.startswith(SLOW) or "postgresql" in item.name:
        return False
    return path in CORE or SERVER_FIXTURES.isdisjoint(item.fixturenames)
