"""`bench compare` on tables as they are published, and on Harbor's and Inspect's results."""

import json
from pathlib import Path

import pytest

from registry.lab.bench.results.harnesses import zipfile

FILLER = [f"extra_{n}" for n in range(15)]
PUBLISHED = ["--column=case=Task Name", "--column=arm=condition", "--column=score=rewards.mean"]
ARMS = ["--baseline=without", "--candidate=with"]


@pytest.fixture
def compare(cli):
    return lambda *words: cli("bench", "compare", *words, "--json").json


@pytest.fixture
def table():
    """Skills help `small` and not `large`. The last task of `small` has only one arm."""
    rows = [["Task Name", "model", "condition", "rewards.mean", "score", "turns", *FILLER]]
    for task in range(9):
        for model in ("large", "small"):
            for arm in ("without", "with")[: 1 if (task, model) == (8, "small") else 2]:
                reward = int(model == "large" or arm == "with")
                rows.append([f"t{task}", model, arm, reward, "n/a", len(rows) % 5, *FILLER])
    Path("table.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return "table.csv"


def test_a_published_table_is_read_by_naming_its_columns_and_choosing_a_model(compare, table):
    assert "'extra_14'" in compare(table, *ARMS)["detail"]
    mixed = compare(table, *PUBLISHED, *ARMS)
    assert (mixed["code"], "--where 'model=large'" in mixed["next"]) == ("mixed_rows", True)
    words = (table, *PUBLISHED, *ARMS, "--where=Model=Small")
    assert compare(*words)["conclusion"] == "invalid"
    paired = compare(*words, "--paired-only")
    assert (paired["conclusion"], paired["cases"], paired["lift"]) == ("better", 8, 1)
    assert any("t8" in note for note in paired["notes"])
    pooled = compare(table, *PUBLISHED, *ARMS, "--column=repeat=model")
    assert pooled["by_case"]["t0"] == 0.5


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--where=modle=small"], "There is no column 'modle'"),
        (["--where=model=tiny"], "'large', 'small'"),
        (["--column=category=topic"], "lacks 'topic'"),
        (["--column=colour=model"], "takes, once each"),
        (["--where=condition=with", "--paired-only"], "no arm 'without'"),
    ],
)
def test_a_wrong_choice_is_named(compare, table, words, said):
    refusal = compare(table, *PUBLISHED, *ARMS, *words)
    assert said in f"{refusal['detail']} {refusal['next']}"


def test_a_long_list_says_how_much_it_leaves_out(compare):
    Path("wide.csv").write_text(",".join(f"c{n}" for n in range(50)) + "\n1\n")
    assert "'c39', and 10 more" in compare("wide.csv", *ARMS)["detail"]


def test_measurements_and_results_in_other_columns_do_not_make_repeats_mixed(compare):
    rows = [
        f"t{task},{arm},{score},{'pass' if score else 'fail'},{(task + score) % 3},run-{score}"
        for task in range(4)
        for arm in ("without", "with")
        for score in (0, 1)
    ]
    Path("r.csv").write_text("\n".join(["case,arm,score,status,turns,run", *rows]))
    assert compare("r.csv", *ARMS)["lift"] == 0


def test_two_tables_without_arms_are_an_arm_each(compare):
    Path("old.csv").write_text("case,score\na,0.25\nb,0.5\n")
    Path("new.jsonl").write_text('{"case": "a", "score": 1}\n{"case": "b", "score": 0.75}\n')
    assert compare("old.csv", "new.jsonl")["lift"] == 0.5
    assert compare("old.csv", "new.jsonl", "--candidate=old")["lift"] == -0.5
    assert compare("old.csv", "old.csv")["code"] == "bad_usage"


def harbor_trial(job, task, reward, exception=None, model="small", **more):
    folder = Path(job, f"{task}__{len([*Path(job).glob('*')])}")
    folder.mkdir(parents=True)
    result = {
        "task_name": task,
        "agent_info": {"name": "claude-code", "version": "2", "model_info": {"name": model}},
        "verifier_result": None if reward is None else {"rewards": {"reward": reward}},
        "exception_info": exception and {"exception_type": exception},
    }
    (folder / "result.json").write_text(json.dumps(result | more))
    Path(job, "result.json").write_text('{"n_total_trials": 1}')


def test_two_harbor_jobs(compare):
    for task in "abcd":
        harbor_trial("jobs/new", task, 1.0)
    harbor_trial("jobs/old", "a", 0.0)
    harbor_trial("jobs/old", "a", 1.0)
    harbor_trial("jobs/old", "b", None, "AgentTimeoutError")
    harbor_trial("jobs/old", "c", 0.0, "ApiRateLimitError")
    harbor_trial("jobs/old", "d", None, "EnvironmentStartTimeoutError")
    result = compare("jobs/old", "jobs/new")
    assert result["by_case"] == {"a": 0.5, "b": 1, "c": None, "d": None}
    assert result["arms"][0]["outcomes"] == dict.fromkeys(
        ("harness_error", "incorrect", "passed", "provider_error", "timeout"), 1
    )
    assert "no trial's result" in compare("jobs")["detail"]


def failure(name):
    return {"exception_info": {"exception_type": name}}


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [
        (failure("RateLimitError") | {"reward_valid": False}, "provider_error"),
        (failure("APIError") | {"reward_valid": False}, "provider_error"),
        (failure("NamedInALaterRelease") | {"reward_valid": False}, "harness_error"),
        (failure("AgentTimeoutError") | {"reward_valid": False}, "harness_error"),
        (failure("AgentTimeoutError") | {"reward_valid": True}, "timeout"),
        (failure("ApiRateLimitError") | {"reward_valid": True}, "incorrect"),
        # Older releases of Harbor do not write `reward_valid`.
        (failure("RateLimitError"), "provider_error"),
        (failure("BadRequestError"), "provider_error"),
        (failure("VerifierTimeoutError"), "harness_error"),
        (failure("CancelledError"), "harness_error"),
        ({"step_results": [{}, failure("ApiOverloadedError")]}, "provider_error"),
        ({"step_results": [failure("AgentTimeoutError"), failure("Timeout")]}, "provider_error"),
        (failure("ContextWindowExceededError"), "incorrect"),
        (failure("NonZeroAgentExitCodeError"), "incorrect"),
    ],
)
def test_a_harbor_reward_counts_only_where_harbor_counts_it(compare, ending, outcome):
    harbor_trial("old", "a", 1)
    harbor_trial("new", "a", 0, **ending)
    result = compare("old", "new")
    assert result["arms"][1]["outcomes"] == {outcome: 1}
    assert result["by_case"] == {"a": None if outcome.endswith("_error") else -1}


def test_one_harbor_job_with_two_models(compare):
    for task in "ab":
        harbor_trial("job", task, 0, model="small")
        harbor_trial("job", task, 1, model="large")
    assert compare("job", "--column=arm=model", "--baseline=small")["lift"] == 1


def inspect_log(path, *values, compression=zipfile.ZIP_ZSTANDARD):
    header = {"eval": {"task": "ask", "model": "mockllm/model"}}
    samples = [
        {"id": n, "epoch": 1, "scores": {name: {"value": v} for name, v in scores.items()}}
        for n, scores in enumerate(values, 1)
    ]
    save_log(path, header, samples, compression=compression)


def save_log(path, header, samples, reductions=None, compression=zipfile.ZIP_ZSTANDARD):
    if path.endswith(".json"):
        Path(path).write_text(json.dumps(header | {"samples": samples, "reductions": reductions}))
        return
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("header.json", json.dumps(header))
        archive.writestr("summaries.json", json.dumps(samples))
        if reductions:
            archive.writestr("reductions.json", json.dumps(reductions))


def epochs_log(path, grades, **reduced):
    """Log one sample with an epoch for each grade (! is an error), and each reducer's value."""
    config = {"epochs": len(grades), "epochs_reducer": [*reduced]}
    samples = [
        {"id": 1, "epoch": n, "scores": {} if grade == "!" else {"match": {"value": grade}}}
        for n, grade in enumerate(grades, 1)
    ]
    reductions = [
        {"scorer": "match", "reducer": name, "samples": [{"sample_id": 1, "value": value}]}
        for name, value in reduced.items()
        if value is not None
    ]
    save_log(path, {"eval": {"task": "ask", "config": config}}, samples, reductions)


@pytest.mark.parametrize("suffix", [".eval", ".json"])
@pytest.mark.parametrize(
    ("reducer", "old", "new", "lift"),
    [
        ("mean", 0.5, 0.25, -0.25),
        ("max", "P", "C", 0.5),
        ("median", 0.5, 0, -0.5),
        ("mode", "P", "I", -0.5),
        ("at_least_1", 0, 1, 1),
        ("pass_at_2", 0, 0.5, 0.5),
        ("pass_k_2", 0, 0, 0),
        ("my_own", 3, 7, 4),
    ],
)
def test_epochs_are_reduced_as_the_log_says(compare, suffix, reducer, old, new, lift):
    epochs_log(f"old{suffix}", "PPPP", **{reducer: old})
    epochs_log(f"new{suffix}", "CIII", **{reducer: new})
    assert compare(f"old{suffix}", f"new{suffix}")["lift"] == lift


def test_of_several_reducers_one_must_be_chosen(compare):
    epochs_log("old.eval", "PP", mean=0.5, max="P")
    epochs_log("new.eval", "CI", mean=0.5, max="C")
    assert "'match/mean', 'match/max'" in compare("old.eval", "new.eval")["detail"]
    assert compare("old.eval", "new.eval", "--column=score=match/max")["lift"] == 0.5


def test_the_best_of_fewer_epochs_is_no_score(compare):
    epochs_log("old.eval", "IC", max="C")
    epochs_log("new.eval", "I!", max="I")
    assert compare("old.eval", "new.eval")["by_case"] == {"1": None}


@pytest.mark.parametrize(
    ("grades", "reduced", "cause"),
    [
        ("IC", {"mean": 0.5}, "match, mean"),
        ("ICI", {"max": "C"}, "match, max of 3"),
        ("IC", {"max": None}, "no scores reduced by max"),
    ],
)
def test_logs_whose_scores_mean_different_things_are_refused(compare, grades, reduced, cause):
    epochs_log("old.eval", "IC", max="C")
    epochs_log("new.eval", grades, **reduced)
    result = compare("old.eval", "new.eval")
    assert result["code"] == "bad_results"
    assert cause in result["detail"]


def test_logs_of_different_scorers_are_refused(compare):
    inspect_log("old.eval", {"match": "I"})
    inspect_log("new.eval", {"includes": "C"})
    assert compare("old.eval", "new.eval")["code"] == "bad_results"


def test_a_log_with_invalidated_samples_is_refused(compare):
    inspect_log("old.eval", {"match": "I"})
    sample = {"id": 1, "epoch": 1, "scores": {"match": {"value": "C"}}}
    save_log("new.eval", {"eval": {"task": "ask"}, "invalidated": True}, [sample])
    assert "invalidated" in compare("old.eval", "new.eval")["detail"]


def test_inspects_words_and_its_mark_for_no_score(compare):
    inspect_log("old.eval", *({"match": v} for v in ("Yes", "no", float("nan"), None)))
    inspect_log("new.eval", *[{"match": "C"}] * 4)
    assert compare("old.eval", "new.eval")["by_case"] == {"1": 0, "2": 1, "3": None, "4": None}


@pytest.mark.parametrize("new", ["new.eval", "new.json"])
def test_two_inspect_logs(compare, new):
    grades = [*({"match": grade} for grade in "CPIN"), {}]
    inspect_log("old.eval", *grades, compression=zipfile.ZIP_DEFLATED)
    inspect_log(new, *[{"match": "C"}] * 5)
    assert compare("old.eval", new)["by_case"] == {"1": 0, "2": 0.5, "3": 1, "4": 1, "5": None}


def test_of_several_scores_one_must_be_chosen(compare):
    inspect_log("old.eval", {"match": "I", "judge": {"style": 0.5}})
    inspect_log("new.eval", {"match": "C", "judge": {"style": 0.25}})
    assert "'match', 'judge.style'" in compare("old.eval", "new.eval")["detail"]
    assert compare("old.eval", "new.eval", "--column=score=judge.style")["lift"] == -0.25


def test_a_damaged_log_is_named(compare):
    inspect_log("old.eval", {"match": "I"})
    Path("new.eval").write_bytes(Path("old.eval").read_bytes()[:60])
    assert compare("old.eval", "new.eval")["detail"].startswith("Cannot read new.eval")


def test_a_column_in_other_words_marks_the_runs_without_a_score(compare):
    rows = ["a,without,0,False,x", "a,with,1,True,y", "b,without,,False,x", "b,with,1,True,y"]
    Path("r.csv").write_text("\n".join(["case,arm,score,finished,model", *rows]))
    assert "--column outcome=NAME" in compare("r.csv", *ARMS)["next"]
    result = compare("r.csv", *ARMS, "--column=outcome=finished")
    assert (result["by_case"], result["bounds"]["worst"]["lift"]) == ({"a": 1, "b": None}, 0.5)
    assert "The arms also differ in: model ('y', 'x')." in result["notes"]


def test_harbor_jobs_of_one_name_are_one_arm(compare):
    for task in "ab":
        harbor_trial(f"{task}/without", task, 0)
        harbor_trial(f"{task}/with", task, 1)
    assert compare("a/with", "b/with", "a/without", "b/without", *ARMS)["wins"] == 2
