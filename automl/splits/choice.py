"""Chooses random, grouped or time-ordered folds if the user named no group or time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from automl._utils.text import counted, listed
from automl.contract.extensions import Metric
from automl.errors import InputError
from automl.preprocessing.ngrams import corpora_of
from automl.splits.detection import (
    MIN_ROWS,
    candidates,
    crossed_ids,
    detect_dates,
    detect_ids,
    probe_duplicates,
    times_of,
)
from automl.splits.duplicates import classify_duplicates, first_duplicates
from automl.splits.probe import OptimisticSplit
from automl.splits.splitter import is_on_both_sides
from automl.tables.checks.column_filters import INDIVIDUAL_NAME, entity_numbers, merge_groups
from automl.tables.checks.leaks import leaking_columns
from automl.tables.options import Note
from automl.tables.problem import TEST, TRAIN, Duplicates, GivenSplits, Problem
from automl.tables.types.fields import CategoricalField, NumericField, TextField, label_counts

#: Rows with no date are only trained on, so they must fit into the earliest third.
_MAX_BLANK_DATES = 0.25


@dataclass(frozen=True)
class SplitChoice:
    """What shapes the folds although no option names it. Empty for plain random folds."""

    groups: Sequence[str] = ()
    time: str | None = None
    #: Ids that stay features, and are read as categories although they are numbers.
    categorical: Sequence[str] = ()
    duplicates: Duplicates | None = None


@dataclass(frozen=True)
class Wording:
    """How an interface spells its options. `group` and `time` have a place for the column."""

    random: str = "--split random"
    group: str = "--group {}"
    time: str = "--time {}"


def choose_split(
    problem: Problem, metric: Metric, wording: Wording, check: Callable[[Problem], object]
) -> tuple[SplitChoice, Problem]:
    """Probe a table's ids, dates and duplicates, and choose random, grouped or time-ordered folds.

    Parameters
    ----------
    problem : Problem
    metric : Metric
        The metric of the figures in the notes.
    wording : Wording
    check : callable
        Raises `InputError` for a problem that cannot be split.

    Returns
    -------
    choice : SplitChoice
    problem : Problem
        With the chosen groups or times, and notes on them.
    """
    choice = SplitChoice()
    notes: list[Note] = []
    is_open = problem.groups is None and problem.times is None
    if is_open and problem.table.n_rows >= MIN_ROWS:
        choice, problem, notes = _choose_columns(problem, metric, wording, check)
    # Under groups or times, identical rows are kept together or only counted, whatever their kind.
    if problem.given_splits or (is_open and not (choice.groups or choice.time)):
        first = first_duplicates(problem.table)
        choice = replace(choice, duplicates=_kind_of_duplicates(problem, first))
        if choice.duplicates == "recurring" and (found := probe_duplicates(problem, first, metric)):
            notes.append(_duplicates_note(problem, found, metric))
    leaks = [note for note in problem.notes if note in problem.leaks.values()]
    others = [note for note in problem.notes if note not in leaks]
    return choice, apply_choice(replace(problem, notes=(*leaks, *notes, *others)), choice)


def _kind_of_duplicates(problem: Problem, first: np.ndarray) -> Duplicates | None:
    """Tuning mimics scoring, so given splits decide."""
    if given := problem.given_splits:
        return "given" if is_on_both_sides(first, given.roles[0]) else None
    return classify_duplicates(problem, first)


def _choose_columns(
    problem: Problem, metric: Metric, wording: Wording, check: Callable[[Problem], object]
) -> tuple[SplitChoice, Problem, list[Note]]:
    columns = candidates(problem)
    ids = list(detect_ids(problem, columns, metric))
    names = [found.column for found in ids]
    date = next(detect_dates(problem, columns, names, metric), None)
    problem = _without_false_leaks(problem, names, date)
    if crossed := crossed_ids(problem, columns, names):
        # No one id gives the unit of a new row, unless it is named as an individual.
        individuals = [found for found in ids if INDIVIDUAL_NAME.fullmatch(found.column)]
        ids = individuals or [replace(found, is_ambiguous=True) for found in ids[:1]]
        names = list(dict.fromkeys([*names, *crossed]))
    choice, obstacle = SplitChoice(categorical=names), ""
    # Folds that go forward meet new ids as often as the future will, so they come first.
    blocked = [replace(choice, time=date.column)] if date else []
    if groups := _joinable(problem, [found.column for found in ids if not found.is_ambiguous]):
        blocked.append(SplitChoice(groups, None, [name for name in names if name not in groups]))
    for attempt in [] if problem.split == "random" else blocked:
        try:
            check(apply_choice(problem, attempt))
        except InputError as error:
            obstacle = obstacle or f" Grouped or time-ordered folds could not be used. {error}"
        else:
            choice = attempt
            break
    notes = [_id_note(problem, found, choice, metric, wording, obstacle) for found in ids]
    if coded := [repr(n) for n in crossed if n in choice.categorical and _is_plain(problem, n)]:
        text = f"The table is mostly ids, so the numbers of {listed(coded)} are read as categories."
        notes.append(Note(f"{text} --type keeps a column numeric."))
    if date:
        notes.insert(0, _date_note(problem, date, choice, metric, wording, obstacle))
    return choice, problem, notes


def apply_choice(problem: Problem, choice: SplitChoice) -> Problem:
    """Give a problem the groups or times of a choice, and free its raw columns.

    Without a time, given splits that go forward through the rows make their order the time.

    Parameters
    ----------
    problem : Problem
    choice : SplitChoice

    Returns
    -------
    Problem
    """
    for name in (*choice.groups, *filter(None, [choice.time])):
        if name not in problem.raw:
            raise InputError(f"The folds were made by the column {name!r}, which is missing.")
    if choice.groups:
        groups = _joined(problem, choice.groups)
        if groups is None:
            raise InputError(f"{listed(list(map(repr, choice.groups)))} no longer give groups.")
        problem = replace(problem, groups=groups, groups_inferred=True)
    if choice.time:
        problem = replace(problem, times=_times(problem, choice.time))
    if problem.times is None and problem.split != "random" and _goes_forward(problem.given_splits):
        note = Note("The given splits go forward in row order, so the inner folds do too.")
        times = np.arange(problem.table.n_rows, dtype=np.float64)
        problem = replace(problem, times=times, notes=(*problem.notes, note))
    if (choice.groups or choice.categorical) and problem.schema.named:
        problem = _with_ids_read(problem, choice)
    return replace(problem, duplicates=choice.duplicates, raw={}, dates={})


def _goes_forward(given: GivenSplits | None) -> bool:
    """One cut is no evidence of time: it is also what a training and a test file make if joined."""
    cuts = set()
    for roles in given.roles if given else ():
        cut = int(np.argmax(roles == TEST))
        if (roles[cut:] == TRAIN).any():
            return False
        cuts.add(cut)
    return len(cuts) > 1


def _times(problem: Problem, name: str) -> np.ndarray:
    if name not in problem.dates and not isinstance(problem.raw[name], np.ndarray):
        raise InputError(f"The folds were made by the column {name!r}, which holds no dates.")
    times = times_of(problem, name)
    if (blank := ~np.isfinite(times)).mean() > _MAX_BLANK_DATES:
        raise InputError(f"{name!r} is blank in {blank.mean():.0%} of the rows.")
    return np.where(blank, times[~blank].min(), times)


def _joined(problem: Problem, names: Sequence[str]) -> np.ndarray | None:
    groups = entity_numbers(problem.raw[names[0]])
    for name in names[1:]:
        other = entity_numbers(problem.raw[name])
        groups = None if groups is None or other is None else merge_groups(groups, other)
    return groups


def _joinable(problem: Problem, names: Sequence[str]) -> list[str]:
    kept: list[str] = []
    for name in names:
        if _joined(problem, [*kept, name]) is not None:
            kept.append(name)
    return kept


def _with_ids_read(problem: Problem, choice: SplitChoice) -> Problem:
    """An id of the groups is no feature, and another is a category. A stated type stands."""
    schema, fields, arrays = problem.schema, [], []
    columns = map(problem.table.column, range(problem.table.n_columns))
    for field in schema.fields:
        name, features = field.name, [next(columns) for _ in field.columns()]
        if name in choice.groups and name not in problem.typed:
            if not isinstance(field, TextField):
                continue
            field, features = replace(field, levels=()), features[-1:]  # new groups share its words
        if name in choice.categorical and _is_plain(problem, name):
            with suppress(InputError):  # too many levels
                field = CategoricalField.of_labels(name, label_counts(problem.raw[name]))
                features = field.read(problem.raw[name])
        fields.append(field)
        arrays += features
    if not fields:
        raise InputError("No column but the id is left to learn from.")
    schema = replace(schema, fields=tuple(fields))
    table = schema.table(arrays, corpora_of(problem.table).values())
    return replace(problem, schema=schema, table=table)


def _is_plain(problem: Problem, name: str) -> bool:
    """Whether a named column is read as numbers with no unit, and nobody asked for that."""
    field = next(field for field in problem.schema.fields if field.name == name)
    is_plain = isinstance(field, NumericField) and not (field.format.unit or field.units)
    return is_plain and problem.schema.named and name not in problem.typed


def _without_false_leaks(
    problem: Problem, ids: Sequence[str], date: OptimisticSplit | None
) -> Problem:
    """Drop the leak warnings that a detected id or date explains."""
    if not problem.leaks or not (ids or date):
        return problem
    real = set(problem.leaks) - {*ids, date and date.column}
    if ids:
        groups = entity_numbers(problem.raw[ids[0]])
        real &= set(leaking_columns(replace(problem, groups=groups)))
    false = [note for name, note in problem.leaks.items() if name not in real]
    return replace(
        problem,
        leaks={name: note for name, note in problem.leaks.items() if name in real},
        notes=tuple(note for note in problem.notes if note not in false),
    )


def _id_note(
    problem: Problem, found: OptimisticSplit, choice: SplitChoice, metric: Metric, wording: Wording,
    obstacle: str,
) -> Note:  # fmt: skip
    name = repr(found.column)
    figures = _figures(problem, found, metric, f"for a new {name}", "for a known one")
    if found.column not in choice.groups:
        advice = obstacle or f" To score for new ones, use {wording.group.format(found.column)}."
        text = f"Rows with the same {name} fall on both sides of a split. {figures}{advice}"
        return Note(text, "warning")
    texts = [corpus.name for corpus in corpora_of(problem.table).values()]
    is_left_out = problem.schema.named and found.column not in (*problem.typed, *texts)
    return Note(
        f"The scores are for a new {name}: its rows stay on one side of each split"
        f"{', and it is not a feature' * is_left_out}. {figures} "
        f"If you will predict for known ones, use {wording.random}.",
        "warning",
    )


def _date_note(
    problem: Problem, found: OptimisticSplit, choice: SplitChoice, metric: Metric, wording: Wording,
    obstacle: str,
) -> Note:  # fmt: skip
    name = repr(found.column)
    figures = _figures(problem, found, metric, "on later rows", "on random folds")
    if not choice.time:
        advice = obstacle or f" To score on later rows, use {wording.time.format(found.column)}."
        text = f"The target drifts with {name}, and the folds do not go forward in time."
        return Note(f"{text} {figures}{advice}", "warning")
    n_blank = int(np.count_nonzero(~np.isfinite(times_of(problem, found.column))))
    blank = f" The {counted(n_blank, 'row')} with no date will only be trained on." * (n_blank > 0)
    return Note(
        f"The scores are for later rows: the folds go forward in time by {name}. {figures} "
        f"If you will predict within the table's own period, use {wording.random}.{blank}",
        "warning",
    )


def _duplicates_note(problem: Problem, found: OptimisticSplit, metric: Metric) -> Note:
    figures = _figures(problem, found, metric, "for unseen rows", "with the repeats")
    return Note(
        f"The scores are for new rows that repeat known ones as often as the table's do. {figures} "
        "If the identical rows are copies, remove them from the table.",
        "warning",
    )


def _figures(
    problem: Problem, found: OptimisticSplit, metric: Metric, blocked: str, random: str
) -> str:
    rows = f" on {found.n_rows:,} of the rows" * (found.n_rows < problem.table.n_rows)
    model = f"A quick model{rows} (ridge regression, neighbours and group means)"
    if math.isnan(found.blocked_score + found.random_score):
        return f"{model} does clearly worse {blocked} than {random}."
    return (
        f"{model} has {metric.name} {_rounded(found.blocked_score)} {blocked}, "
        f"and {_rounded(found.random_score)} {random}."
    )


def _rounded(score: float) -> str:
    return f"{score:,.0f}" if 100 <= abs(score) < 1e12 else f"{score:#.3g}"
