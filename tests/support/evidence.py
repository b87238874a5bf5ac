"""Cohorts' records, made up for tests of reports."""

import pytest


def make_export(scores, *, each=lambda trial: trial, **plan):
    """`scores` has a list for each arm, the baseline first. Case `cN` has item N of each.

    An item is a score, an outcome, or a tuple of those for the repeats. `each` edits every trial.
    """
    from registry.lab.bench.results.records import CohortExport, Plan, Trial
    from registry.lab.models.reply import Usage

    trials = []
    for arm, items in scores.items():
        for number, item in enumerate(items):
            for repeat, value in enumerate(item if isinstance(item, tuple) else (item,), 1):
                named = isinstance(value, str)
                outcome = value if named else "passed" if value == 1 else "incorrect"
                trial = Trial(plan.get("cohort", "sha256:c"), f"c{number}", arm, repeat, 1, outcome)
                measured = trial._replace(
                    score=None if named else float(value),
                    seconds=7.5,
                    times={"lookup": 0.013, "verification": 0.03, "execution": 7.0},
                    usage=Usage(8000, 0, 642, 0.321),
                    warm=True,
                    run_id=f"run-{arm}-{number}-{repeat}",
                )
                trials.append(each(measured))
    defaults = {
        "cohort": "sha256:c",
        "name": "parsers",
        "arms": tuple(scores),
        "baseline": next(iter(scores)),
        "cases": {trial.case: trial.category for trial in trials},
        "repeats": max(trial.repeat for trial in trials),
    }
    return CohortExport(Plan(**defaults | plan), tuple(trials))


def store_cohort(client, evidence):
    """Freeze the evidence's plan over HTTP. Return the evidence under the cohort's digest."""
    plan = evidence.to_json()["plan"]
    body = {key: value for key, value in plan.items() if key not in ("cohort", "fast")}
    body |= {"protocol": 1, "seed": 1, "notes": [], "frozen": {}, "reported_models": {}}
    digest = client.post("/v1/cohorts", json=body).raise_for_status().json()["digest"]
    trials = tuple(trial._replace(cohort=digest) for trial in evidence.trials)
    for trial in trials:
        store_trial(client, trial)
    return evidence._replace(plan=evidence.plan._replace(cohort=digest), trials=trials)


def store_trial(client, trial):
    record = trial.to_json()
    intent = {key: record[key] for key in ("case", "arm", "repeat", "attempt")}
    intent |= {"id": "0" * 32, "runner": "test", "seconds": 60}
    client.post(f"/v1/cohorts/{trial.cohort}/intents", json=intent).raise_for_status()
    client.post(f"/v1/cohorts/{trial.cohort}/records", json=record).raise_for_status()


@pytest.fixture
def saved(tmp_path):
    """`saved(name, text or bytes)` writes a file, and returns its path."""

    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save
