"""The rows that `compare` works on: from tables or other harnesses, renamed and filtered."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from registry.errors import InputError
from registry.lab.bench.results.harnesses import CODE, Result, read_run
from registry.lab.bench.tables import Columns, Row, fold, quoted, read_rows
from registry.lab.bench.text_files import Warn

ROLES = ("case", "arm", "score", "repeat", "outcome", "category")

_MAX_VARIANTS, _LONG_NAME = 50, 40
# A column with such a name tells repeats apart, and not conditions.
_NAMES_A_REPEAT = re.compile(r"run|seed|trial|rep|epoch|attempt|sample|iter|round|fold|date|time")


class Selection(NamedTuple):
    """`columns` maps a role to the heading that has it, or to "" if none is to be read.

    A row is kept if each column of `where` holds one of its values.
    """

    columns: Mapping[str, str] = MappingProxyType({})
    where: Mapping[str, Sequence[str]] = MappingProxyType({})
    paired_only: bool = False


def read_sources(
    paths: Sequence[Path], selection: Selection, wanted: Collection[str], warn: Warn
) -> list[Row]:
    """Return the selected rows. Of several sources, one that names no arms is itself an arm.

    Sources that share a name are one arm if that name is `wanted`.
    """
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("The same file is given twice.", code="bad_usage")
    columns = _columns(selection, needs_arm=len(paths) == 1)
    rows: list[Row] = []
    scales: dict[str, Path] = {}
    for path, name in zip(paths, _arm_names(paths, wanted), strict=True):
        if (run := read_run(path)) is None:
            found = read_rows(path, columns, warn)
        else:
            score = selection.columns.get("score") or _only_score(path, run.results)
            scales[f"{score}, {run.reducer}"] = path
            found = _as_rows(path, run.results, {**selection.columns, "score": score})
        rows += (row._replace(cells={"arm": name} | row.cells) for row in found)
    if len(scales) > 1:
        each = " and ".join(f"{path} ({scale})" for scale, path in scales.items())
        hint = "Score them alike, or put the numbers that you want compared in a table."
        raise InputError(f"These are scored in different ways: {each}.", code=CODE, hint=hint)
    roles = {fold(heading): role for role, heading in selection.columns.items()}
    for heading, values in selection.where.items():
        rows = _where(rows, roles.get(fold(heading), heading), values)
    return rows


def require_unmixed(rows: Sequence[Row]) -> None:
    """Refuse rows that would be pooled as repeats, though a column shows that they are not."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.label("case"), row.label("arm")].append(row)
    pooled = [group for group in groups.values() if len(group) > 1]
    for heading in pooled[0][0].others if len(pooled) > 1 else ():
        if _NAMES_A_REPEAT.search(fold(heading)):
            continue
        spread = [{_text(row.others.get(heading)) for row in group} for group in pooled]
        counts = Counter(value for values in spread for value in values)
        is_label = len(counts) <= _MAX_VARIANTS and sum(counts.values()) >= 2 * len(counts)
        # A measurement, such as a count of turns, also differs within a group, and is a number.
        is_measured = all(re.fullmatch(r"[\d.,e+-]*", value) for value in counts)
        is_crossed = len(set(map(frozenset, spread))) == 1
        is_mixed = 2 * sum(len(values) > 1 for values in spread) > len(spread)
        if (
            is_label
            and is_mixed
            and (is_crossed or not is_measured)
            and not _is_result(heading, rows)
        ):
            first = min(counts)
            raise InputError(
                f"Rows of one case and arm differ in {heading!r}: {quoted(sorted(counts))}.",
                code="mixed_rows",
                hint=f"Choose one with --where {f'{heading}={first}'!r}. "
                f"If they are repeats, say so with --column {f'repeat={heading}'!r}.",
            )


def confounds(rows: Sequence[Row]) -> list[str]:
    """Name the unread columns that hold one value for each arm, and not the same one."""
    found, arms = [], [row.label("arm") for row in rows]
    for heading in rows[0].others if len(rows) > 2 else ():
        pairs = {(arm, _text(row.others.get(heading))) for arm, row in zip(arms, rows, strict=True)}
        if len(pairs) == len(dict(pairs)) == len({text for _, text in pairs}):
            found.append(f"{heading} ({quoted([text for _, text in sorted(pairs)])})")
    return found


def _is_result(heading: str, rows: Sequence[Row]) -> bool:
    """Return whether a column only says again, in other words, what the score says."""
    pairs = {(_text(row.others.get(heading)), _text(row.cells.get("score"))) for row in rows}
    return len(pairs) == len({score for _, score in pairs})


def _columns(selection: Selection, needs_arm: bool) -> Columns:
    required = ("case", "arm", "score") if needs_arm else ("case", "score")
    if unread := [role for role in required if selection.columns.get(role) == ""]:
        raise InputError(f"--column {unread[0]}= names no column.", code="bad_usage")
    return Columns(
        CODE,
        required=required,
        optional=tuple(role for role in ROLES if role not in required),
        aliases={"case_id": "case"},
        nullable=("score",),
        chosen=selection.columns,
    )


def _arm_names(paths: Sequence[Path], wanted: Collection[str]) -> list[str]:
    """Name each source by as little of its path as tells them apart."""
    whole = [path.absolute() for path in paths]
    stems = [path.name if path.is_dir() else path.stem for path in whole]
    choices = [stems, [path.parent.name for path in whole]]
    # Inspect names a log by its time and a random id.
    if min(map(len, stems)) > _LONG_NAME:
        choices.reverse()
    asked = (names for names in choices if wanted and {*wanted} <= {*names})
    distinct = (names for names in choices if len(set(names)) == len(names) and all(names))
    return next(chain(asked, distinct), [str(path) for path in paths])


def _scorers(results: list[Result]) -> list[str]:
    return list(dict.fromkeys(name for _, _, scores in results for name in scores))


def _only_score(path: Path, results: list[Result]) -> str:
    scorers = _scorers(results)
    if len(scorers) != 1 and "reward" not in scorers:
        has = f"several scores: {quoted(scorers)}" if scorers else "no score"
        hint = "Choose one with --column score=NAME." if scorers else None
        raise InputError(f"{path} has {has}.", code=CODE, hint=hint)
    return "reward" if "reward" in scorers else scorers[0]


def _as_rows(path: Path, results: list[Result], chosen: Mapping[str, str]) -> list[Row]:
    headings = [*dict.fromkeys(name for _, cells, _ in results for name in cells)]
    headings += _scorers(results)
    for role, heading in chosen.items():
        if heading and heading not in headings:
            message = f"{path} has no {heading!r} for {role}. It has {quoted(headings)}."
            raise InputError(message, code=CODE)
    roles = {role: role for role in ("case", "repeat", "outcome")} | dict(chosen)
    rows = []
    for place, cells, scores in results:
        own = {role: (cells | scores).get(heading) for role, heading in roles.items() if heading}
        if own["score"] is None and not own.get("outcome"):
            own["outcome"] = "harness_error"
        others = {name: value for name, value in cells.items() if name not in roles.values()}
        rows.append(Row(place, own, CODE, others=others))
    return rows


def _where(rows: list[Row], heading: str, values: Sequence[str]) -> list[Row]:
    named = {fold(name): name for row in rows for name in (*row.cells, *row.others)}
    if (name := named.get(fold(heading))) is None:
        message = f"There is no column {heading[:100]!r}. There are {quoted([*named.values()])}."
        raise InputError(message, code="bad_usage")
    cells = [_text(row.others.get(name, row.cells.get(name))) for row in rows]
    wanted = {value.strip().casefold() for value in values}
    if absent := sorted(wanted - {cell.casefold() for cell in cells}):
        message = f"No row has {absent[0][:100]!r} as its {name}."
        hint = f"The values are {quoted(sorted(set(cells)))}."
        raise InputError(message, code="bad_usage", hint=hint)
    return [row for row, cell in zip(rows, cells, strict=True) if cell.casefold() in wanted]


def _text(cell: object) -> str:
    return "" if cell is None else str(cell).strip()
