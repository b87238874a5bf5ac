"""Reading the results of other harnesses as rows: Harbor's job folders and Inspect's logs."""

import math
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from registry.core.parsing import parse_json
from registry.errors import InputError
from registry.lab.bench.text_files import MAX_BYTES, read_bytes
from registry.lab.models.reply import at, json_or_none, list_at, object_at, text_at

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

CODE = "bad_results"

_RESULT = "result.json"
_HEADER, _SUMMARIES, _REDUCTIONS = "header.json", "summaries.json", "reductions.json"
_GRADES = {"C": 1, "P": 0.5, "I": 0, "N": 0}
_MEAN = "mean"
# Prefixes of the exception names for failures that are not the agent's fault. Some are LiteLLM's,
# which Harbor passes on. They are used only for jobs without `reward_valid`.
_PROVIDER_ERRORS = (
    *("Api", "API", "UnknownApi", "AgentAuthentication", "Authentication", "PermissionDenied"),
    *("ModelNotFound", "NotFound", "Network", "RateLimit", "InternalServer", "ServiceUnavailable"),
    *("BadRequest", "UnprocessableEntity", "UnsupportedModel", "UnsupportedParams"),
    "BudgetExceeded",
)
_HARNESS_ERRORS = (
    *("Environment", "Sandbox", "AgentSetup", "Healthcheck", "MemoryLimit", "SSHAccess", "GKE"),
    *("RuntimeRequest", "AddTestsDir", "DownloadVerifierDir", "Verifier", "RewardFile"),
    *("ServiceOperations", "VercelScope", "DspyImport", "MissingExtra", "Regrade", "Cancelled"),
)

#: A place, its columns, and its named scores.
Result = tuple[str, dict[str, Any], dict[str, Any]]


class ForeignRun(NamedTuple):
    """A job or a log. `reducer` says how a case's repeats become one score."""

    results: list[Result]
    reducer: str = _MEAN


def read_run(path: Path) -> ForeignRun | None:
    """Return a job's or a log's results, or None if the path is neither."""
    if path.is_dir() and len(logs := [*filter(Path.is_file, path.glob("*.eval"))]) == 1:
        return read_run(logs[0])
    if path.is_dir():
        run = ForeignRun(list(_harbor_trials(path)))
    elif path.suffix.lower() == ".eval":
        run = _inspect_run(path, _unzipped(path))
    elif path.suffix.lower() == ".json" and at(log := _json_log(path), "eval", "task"):
        run = _inspect_run(path, log)
    else:
        return None
    if not run.results:
        hint = (
            f"Give a table, an Inspect log, or a Harbor job's folder, with TRIAL/{_RESULT} in it."
        )
        raise InputError(f"{path} holds no results.", code=CODE, hint=hint)
    return run


def _harbor_trials(job: Path) -> Iterator[Result]:
    for file in sorted(job.glob(f"*/{_RESULT}")):
        trial = parse_json(read_bytes(file, CODE), str(file), code=CODE)
        if not text_at(trial, "task_name"):
            hint = "Give the folder of one job, and not the folder that holds the jobs."
            raise InputError(f"{file} is no trial's result.", code=CODE, hint=hint)
        rewards = object_at(trial, "verifier_result", "rewards")
        cells = {
            "case": trial["task_name"],
            "repeat": file.parent.name,
            "outcome": _harbor_outcome(trial, rewards),
            "agent": text_at(trial, "agent_info", "name"),
            "model": text_at(trial, "agent_info", "model_info", "name"),
        }
        yield str(file), cells, rewards


def _harbor_outcome(trial: Any, rewards: dict[str, Any]) -> str:
    """Return a trial's outcome. Harbor gives a reward even when the provider failed."""
    parts = (trial, *list_at(trial, "step_results"))
    errors = [text_at(part, "exception_info", "exception_type") for part in parts]
    by_provider = any(name == "Timeout" or name.startswith(_PROVIDER_ERRORS) for name in errors)
    timed_out = "AgentTimeoutError" in errors
    if (is_valid := at(trial, "reward_valid")) is None:
        by_harness = any(name.startswith(_HARNESS_ERRORS) for name in errors)
        is_valid = (rewards or timed_out) and not (by_provider or by_harness)
    if is_valid:
        return "timeout" if timed_out else ""
    return "provider_error" if by_provider else "harness_error"


def _json_log(path: Path) -> Any:
    # A pipe can be read only once, and is then a table.
    return json_or_none(read_bytes(path, CODE)) if path.is_file() else None


def _unzipped(path: Path) -> dict[str, Any]:
    """Return an .eval log in the shape of a .json one, with summaries for its samples."""
    try:
        with zipfile.ZipFile(path) as archive:
            if not {_HEADER, _SUMMARIES} <= set(archive.namelist()):
                hint = "Let its run finish, or complete it with: inspect eval-retry"
                raise InputError(f"{path} is not a finished Inspect log.", code=CODE, hint=hint)
            documents = {}
            for name in {_HEADER, _SUMMARIES, _REDUCTIONS}.intersection(archive.namelist()):
                with archive.open(name) as member:
                    if len(data := member.read(MAX_BYTES + 1)) > MAX_BYTES:
                        raise InputError(
                            f"{path} has a {name} over {MAX_BYTES >> 20} MiB.", code=CODE
                        )
                documents[name] = json_or_none(data)
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, ZstdError) as error:
        raise InputError(f"Cannot read {path} as an Inspect log: {error}.", code=CODE) from error
    parts = {"samples": documents[_SUMMARIES], "reductions": documents.get(_REDUCTIONS)}
    return object_at(documents[_HEADER]) | parts


def _inspect_run(path: Path, log: Any) -> ForeignRun:
    if at(log, "invalidated"):
        hint = "Run those samples again, with: inspect eval-retry"
        raise InputError(f"{path} has samples that were invalidated.", code=CODE, hint=hint)
    results = list(_inspect_samples(path, log))
    reducers = [*map(str, list_at(log, "eval", "config", "epochs_reducer"))] or [_MEAN]
    if reducers == [_MEAN]:
        return ForeignRun(results)
    # Most reducers depend on the number of epochs: the best of five beats the best of three. These
    # three do not.
    unbiased, epochs = (_MEAN, "pass_at_", "pass_k_"), at(log, "eval", "config", "epochs")
    names = (name if name.startswith(unbiased) else f"{name} of {epochs}" for name in reducers)
    return ForeignRun(list(_reduced(path, log, reducers, results)), " and ".join(sorted(names)))


def _inspect_samples(path: Path, log: Any) -> Iterator[Result]:
    for number, sample in enumerate(list_at(log, "samples"), 1):
        scores: dict[str, Any] = {}
        for scorer, score in object_at(sample, "scores").items():
            scores |= _named_scores(scorer, score)
        cells = {
            "case": at(sample, "id"),
            "repeat": at(sample, "epoch"),
            "outcome": "",
            "task": text_at(log, "eval", "task"),
            "model": text_at(log, "eval", "model"),
        }
        metadata = {f"metadata.{k}": v for k, v in object_at(sample, "metadata").items()}
        yield f"{path}, sample {number}", cells | metadata, scores


def _reduced(path: Path, log: Any, reducers: list[str], results: list[Result]) -> Iterator[Result]:
    """Yield one result a sample, with the scores that Inspect itself made of its epochs.

    A log names its reducers but omits their settings and code, so they cannot be applied here.
    """
    stored = list_at(log, "reductions") or list_at(log, "results", "sample_reductions")
    if absent := sorted({*reducers} - {text_at(each, "reducer") for each in stored}):
        message = f"{path} holds no scores reduced by {absent[0][:100]}."
        raise InputError(message, code=CODE, hint="Let its run finish, or run: inspect score")
    epochs = defaultdict(list)
    for result in results:
        epochs[str(result[1]["case"])].append(result)
    reduced: dict[str, dict[str, Any]] = defaultdict(dict)
    for reduction in stored:
        suffix = f"/{text_at(reduction, 'reducer')}" if len(reducers) > 1 else ""
        for sample in list_at(reduction, "samples"):
            case = str(at(sample, "sample_id"))
            for name, value in _named_scores(text_at(reduction, "scorer"), sample).items():
                # Inspect drops failed epochs, which lowers a case's best, so leave it unscored.
                is_whole = all(name in scores for _, _, scores in epochs.get(case, ()))
                reduced[case][name + suffix] = value if is_whole else None
    for case, [(place, cells, _), *_] in epochs.items():
        yield place, cells | {"repeat": 1}, reduced[case]


def _named_scores(scorer: str, score: Any) -> dict[str, Any]:
    """Return a scorer's value, or each of its parts. Inspect writes NaN or null for no score."""
    value = at(score, "value")
    parts = {f"{scorer}.{key}": each for key, each in object_at(value).items()}
    return {
        name: _GRADES.get(each, each) if isinstance(each, str) else each
        for name, each in (parts or {scorer: value}).items()
        if each is not None and not (isinstance(each, float) and math.isnan(each))
    }
