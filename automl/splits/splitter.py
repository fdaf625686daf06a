"""Outer folds to score on and inner folds to tune on, the same for every algorithm."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from automl._utils.plain import derive_seed, plain
from automl._utils.text import counted
from automl.contract.extensions import Metric
from automl.errors import InputError
from automl.splits import ALL_ROWS
from automl.splits.assignment import EARLIEST, Units, cut_by_time, cut_by_time_and_class
from automl.splits.duplicates import NATURAL, first_duplicates, kept_together
from automl.tables.checks.column_filters import merge_groups
from automl.tables.options import Note
from automl.tables.problem import TEST, TRAIN, Problem

Kind = Literal["random", "stratified", "grouped", "time"]
RowPair = tuple[np.ndarray, np.ndarray]

#: The fold number of rows that take no part, such as an outer split's test rows in its inner folds.
_OUTSIDE = -2
#: Groups that mix classes can leave a fold without one of them by chance, so they are redrawn.
_DRAWS = 20
#: Where a class comes and goes with time, the first fold may have to start late.
_SHARES_BEFORE_UNEVEN_FOLDS = (1 / 3, 1 / 2, 2 / 3, 5 / 6)
#: The share of its training rows that a replicate leaves out.
_LEFT_OUT_SHARE = 0.02
#: A class with fewer training rows keeps them all.
_RARE_CLASS_ROWS = 10
_SPLIT_AS_NEW_ROWS = (
    "so they are split like other rows. The scores are for new rows from the same source, which "
    "will repeat known rows about as often."
)
_CAUSES_OF_DUPLICATES = {
    "pasted": "They look pasted or appended twice.",
    "oversampled": "A class looks oversampled, so new rows may have other class shares.",
    "coincidental": f"The columns are coarse enough to explain that, {_SPLIT_AS_NEW_ROWS}",
    "recurring": f"They look like natural repeats, {_SPLIT_AS_NEW_ROWS}",
    "given": "The given splits put such rows on both sides.",
}


@plain
@dataclass(frozen=True, eq=False)
class Splits:
    """A fold number for each row, for each repeat and for each study.

    A rare class may leave one study fewer inner folds than another: `inner_folds` is the fewest.
    """

    kind: Kind
    notes: tuple[Note, ...]
    outer_folds: int
    inner_folds: int
    outer_numbers: tuple[np.ndarray, ...]
    #: By outer split; the last, at ALL_ROWS, is the study on all rows.
    inner_numbers: tuple[np.ndarray, ...]
    #: With both times and groups: for each row, the earliest row of its group.
    group_openers: np.ndarray | None = None
    #: Whether the outer splits are the user's. `outer_numbers` then has the roles of the rows in
    #: each split, and `kind` is that of the inner folds.
    is_given: bool = False
    #: A code for each row, shared by the rows of a group or, without groups, by duplicates.
    groups: np.ndarray | None = None

    @property
    def n_outer(self) -> int:
        return len(self.inner_numbers) - 1

    def outer(self, split: int) -> RowPair:
        """Positions of the training and test rows. ALL_ROWS trains on all, and tests on none."""
        if split == ALL_ROWS:
            return np.arange(len(self.inner_numbers[ALL_ROWS])), np.arange(0)
        if self.is_given:
            roles = self.outer_numbers[split]
            return np.flatnonzero(roles == TRAIN), np.flatnonzero(roles == TEST)
        repeat, fold = divmod(split, self.outer_folds)
        return self._pair(self.outer_numbers[repeat], fold)

    def inner(self, split: int, last: int = 0) -> list[RowPair]:
        """Positions, in the whole table, of the training and validation rows of each inner fold.

        With `last`, only that many folds from the end are made.
        """
        numbers = self.inner_numbers[split]
        return [self._pair(numbers, fold) for fold in range(_count(numbers))[-last:]]

    def first(self, n_splits: int | None) -> Splits:
        """Keep only the first outer splits, unchanged. None keeps all."""
        inner = (*self.inner_numbers[:-1][:n_splits], self.inner_numbers[ALL_ROWS])
        return replace(self, inner_numbers=inner)

    def _pair(self, numbers: np.ndarray, fold: int) -> RowPair:
        scored = _scored_numbers(numbers, self.group_openers) == fold
        return _training_rows(numbers, fold, self.kind), np.flatnonzero(scored)


@plain
@dataclass(frozen=True, eq=False)
class ReplicatedSplits(Splits):
    """Split `r * n_outer + s` is replicate `r` of split `s`, and so has fit seeds of its own."""

    classes: np.ndarray | None = None

    def outer(self, split: int) -> RowPair:
        train, test = super().outer(split % self.n_outer)
        return self._subsampled(train, split, "whole"), test

    def inner(self, split: int, last: int = 0) -> list[RowPair]:
        pairs = enumerate(super().inner(split % self.n_outer, last))
        return [(self._subsampled(train, split, fold), valid) for fold, (train, valid) in pairs]

    def _subsampled(self, rows: np.ndarray, split: int, part: object) -> np.ndarray:
        if split < self.n_outer:
            return rows
        # NumPy promises that RandomState's stream never changes, and a baseline outlives versions.
        kept = np.random.RandomState(derive_seed(split, part)).rand(len(rows)) >= _LEFT_OUT_SHARE
        classes = np.zeros(len(rows), int) if self.classes is None else self.classes[rows]
        return rows[kept | (np.bincount(classes)[classes] < _RARE_CLASS_ROWS)]


def make_splits(
    problem: Problem, *, outer_folds: int, inner_folds: int, repeats: int, seed: int, metric: Metric
) -> Splits:
    """Assign outer and inner folds, fewer than asked for if the metric or data need that.

    Parameters
    ----------
    problem : Problem
        Its task, `groups` and `times` set the kind of split.
    outer_folds, inner_folds : int
        With 0 outer folds, only the study on all rows gets folds.
    repeats : int
        How many times the outer folds are drawn.
    seed : int
    metric : Metric
        It may need every class in each fold.

    Returns
    -------
    Splits
    """
    _check_rows(problem.table.n_rows, max(outer_folds, inner_folds))
    splitter = _Splitter(problem, metric, seed)
    if splitter.kind == "time" and outer_folds and repeats > 1:
        repeats = 1
        splitter.notes.append(Note("Folds that go forward in time are not repeated."))
    all_rows = np.arange(problem.table.n_rows)
    outer: list[np.ndarray] = []
    inner: list[np.ndarray] = []
    for repeat in range(repeats if outer_folds else 0):
        min_folds = outer_folds if repeat else 2
        numbers = splitter.number(
            "outer", all_rows, (min_folds, outer_folds), stream=(1, repeat, 0)
        )
        outer.append(numbers)
        outer_folds = _count(numbers)
        for fold in range(outer_folds):
            rows = _training_rows(numbers, fold, splitter.kind)
            inner.append(splitter.number("inner", rows, (2, inner_folds), stream=(2, repeat, fold)))
    inner.append(splitter.number("inner", all_rows, (2, inner_folds), stream=(0, 0, 0)))
    return Splits(
        splitter.kind,
        (*splitter.notes, *(note for _, note in splitter.reductions.values())),
        outer_folds,
        min(map(_count, inner)),
        tuple(outer),
        tuple(inner),
        splitter.group_openers,
        groups=splitter.labels,
    )


def make_given_splits(
    problem: Problem, *, n_splits: int, inner_folds: int, seed: int, metric: Metric
) -> Splits:
    """Assign inner folds within a problem's `given_splits`, which stay as they are.

    Parameters
    ----------
    problem : Problem
        Its task, `groups` and `times` set the kind of the inner folds.
    n_splits : int
        How many of the splits to use, from the first.
    inner_folds, seed, metric
        As in `make_splits`.

    Returns
    -------
    Splits
    """
    assert problem.given_splits is not None
    outer, splitter = problem.given_splits.roles[:n_splits], _Splitter(problem, metric, seed)
    inner = []
    for split, roles in enumerate(outer):
        splitter.check_given(split, roles)
        rows = np.flatnonzero(roles == TRAIN)
        inner.append(splitter.number("inner", rows, (2, inner_folds), stream=(3, split, 0)))
    all_rows = np.arange(problem.table.n_rows)
    inner.append(splitter.number("inner", all_rows, (2, inner_folds), stream=(0, 0, 0)))
    notes = [*splitter.notes, *(note for _, note in splitter.reductions.values())]
    if crossing := next(filter(None, (_crossing(problem, roles) for roles in outer)), None):
        notes.append(Note(f"{crossing} They are used as they are.", "warning"))
    return Splits(
        splitter.kind,
        tuple(notes),
        problem.given_splits.n_folds,
        min(map(_count, inner)),
        tuple(outer),
        tuple(inner),
        splitter.group_openers,
        is_given=True,
        groups=splitter.labels,
    )


def check_follows_given(problem: Problem) -> None:
    """Refuse inferred groups or times that the given splits ignore, as tuning should mimic scoring.

    The first split decides, so that the number of splits changes no inner fold.
    """
    if problem.given_splits and (crossing := _crossing(problem, problem.given_splits.roles[0])):
        raise InputError(crossing)


def _crossing(problem: Problem, roles: np.ndarray) -> str | None:
    """How a given split goes against the problem's groups or times, if it does."""
    if problem.groups is not None and is_on_both_sides(problem.groups, roles):
        return "The given splits put rows of one group on both sides."
    if (times := problem.times) is not None:
        latest = times[roles == TRAIN].max(initial=times.min())
        if (times[roles == TEST] < latest).any():
            return "The given splits train on rows that are later than some test rows."
    return None


def is_on_both_sides(labels: np.ndarray, roles: np.ndarray) -> bool:
    return bool(np.isin(labels[roles == TEST], labels[roles == TRAIN]).any())


def _check_rows(n_rows: int, folds: int) -> None:
    if n_rows < folds:
        raise InputError(
            f"The table has {n_rows} rows, too few for {folds} folds. "
            "Ask for fewer folds, or bring more rows."
        )


def _count(numbers: np.ndarray) -> int:
    return int(numbers.max()) + 1


def _training_rows(numbers: np.ndarray, fold: int, kind: Kind) -> np.ndarray:
    others = numbers < fold if kind == "time" else numbers != fold
    return np.flatnonzero(others & (numbers != _OUTSIDE))


def _scored_numbers(numbers: np.ndarray, group_openers: np.ndarray | None) -> np.ndarray:
    """Forward in time, a fold does not score a group that it has trained on."""
    if group_openers is None:
        return numbers
    return np.where(numbers[group_openers] == numbers, numbers, _OUTSIDE)


class _Splitter:
    """Assigns fold numbers to subsets of one problem's rows, and collects notes."""

    def __init__(self, problem: Problem, metric: Metric, seed: int) -> None:
        self.problem, self.metric, self.seed = problem, metric, seed
        self.notes: list[Note] = []
        self.reductions: dict[str, tuple[int, Note]] = {}
        n_rows = problem.table.n_rows
        self.counted = np.ones(n_rows, bool) if problem.weights is None else problem.weights > 0
        self.classes = problem.y if problem.n_classes else np.zeros(n_rows, np.int32)
        self.kind: Kind = "stratified" if problem.n_classes else "random"
        self.labels: np.ndarray | None = None
        self.group_openers: np.ndarray | None = None
        if problem.groups is not None:
            self.kind, self.labels = "grouped", np.unique(problem.groups, return_inverse=True)[1]
        if problem.times is not None:
            self.kind = "time"
        if problem.times is not None and self.labels is not None:
            order = np.argsort(problem.times, kind="stable")
            first = np.unique(self.labels[order], return_index=True)[1]
            self.group_openers = order[first][self.labels]
        self._find_duplicates()

    def number(
        self, role: str, rows: np.ndarray, bounds: tuple[int, int], stream: tuple[int, ...]
    ) -> np.ndarray:
        """Fold numbers for the whole table, with as many usable folds over `rows` as can be had."""
        min_folds, wanted = bounds
        assigner = self._assigner(role, rows, stream)
        demands = [self.metric.needs_every_class]
        if self.problem.task == "binary" and not self.metric.needs_every_class:
            demands.insert(0, True)  # any metric says little on a fold of one class
        attempts = [(every_class, *assigner) for every_class in demands]
        if self.problem.times is not None and self.metric.needs_every_class:
            cut = partial(cut_by_time_and_class, self.problem.times[rows], self.classes[rows])
            attempts += [
                (True, partial(cut, times_before=_times_before(role), share_before=share), 1)
                for share in _SHARES_BEFORE_UNEVEN_FOLDS
            ]
        causes = []
        for every_class, draw, n_draws in attempts:
            most, cause = self._max_folds(role, rows, every_class)
            for n_folds in range(min(wanted, most), min_folds - 1, -1):
                for _ in range(n_draws):
                    numbers = np.full(len(self.classes), _OUTSIDE, np.min_scalar_type(-1 - n_folds))
                    numbers[rows] = draw(n_folds)
                    fault = self._fault(numbers, n_folds, every_class)
                    if not fault and role == "outer":
                        fault = self._fault_of_earliest(numbers)
                    if not fault:
                        self._note_reduction(role, wanted, n_folds, cause)
                        return numbers
                    cause = fault
            causes.append(cause)
        cause, advice = causes[len(demands) - 1], ""
        if self.metric.needs_every_class:
            advice = f" The metric {self.metric.name} needs every class in each; log_loss does not."
        raise InputError(f"Cannot make even {min_folds} {role} folds, because {cause}.{advice}")

    def check_given(self, split: int, roles: np.ndarray) -> None:
        """Refuse a given split that cannot be trained on or scored."""
        for role, part in ((TRAIN, "training"), (TEST, "test")):
            classes = self.classes[(roles == role) & self.counted]
            if not len(classes):
                raise InputError(f"Split {split} has no {part} row that can be used.")
            counts = np.bincount(classes, minlength=self.problem.n_classes)
            if self.metric.needs_every_class and not counts.all():
                raise InputError(
                    f"Split {split} has no {part} row of {self._class_name(counts.argmin())}. "
                    f"The metric {self.metric.name} needs every class; log_loss does not."
                )

    def _assigner(
        self, role: str, rows: np.ndarray, stream: tuple[int, ...]
    ) -> tuple[Callable[[int], np.ndarray], int]:
        """A function from a count of folds to the rows' numbers, and how often to try it."""
        if self.problem.times is not None:
            times = self.problem.times[rows]
            return lambda n_folds: cut_by_time(times, n_folds, _times_before(role)), 1
        classes, generator = self.classes[rows], np.random.default_rng([self.seed, *stream])
        # The rarest class is stratum 0, and rows without weight are the last.
        rarity = np.argsort(np.argsort(np.bincount(classes), kind="stable"))
        strata = np.where(self.counted[rows], rarity[classes], len(rarity))
        labels = None if self.labels is None else self.labels[rows]
        units = Units.gather(labels, strata.astype(np.min_scalar_type(len(rarity))))
        return lambda n_folds: units.assign(n_folds, generator), 1 if labels is None else _DRAWS

    def _max_folds(self, role: str, rows: np.ndarray, every_class: bool) -> tuple[int, str]:
        """A bound on the number of folds, and the words for what sets it."""
        whole = len(rows) == len(self.classes)
        holder = "the table has" if whole else "an outer fold's training part has"
        rows = rows[self.counted[rows]]
        if self.problem.times is not None:
            count = len(np.unique(self.problem.times[rows]))
            return count - _times_before(role), f"{holder} only {counted(count, 'distinct time')}"
        of_class = ""
        if every_class and self.problem.n_classes:
            rarest = np.bincount(self.classes[rows], minlength=self.problem.n_classes).argmin()
            rows, of_class = rows[self.classes[rows] == rarest], f" of {self._class_name(rarest)}"
        count, unit = len(rows), "row"
        if self.labels is not None:
            count = int(np.count_nonzero(np.bincount(self.labels[rows])))
            unit = "group" if self.kind == "grouped" else "distinct row"
        return count, f"{holder} only {counted(count, unit)}{of_class}"

    def _fault(self, numbers: np.ndarray, n_folds: int, every_class: bool) -> str | None:
        """Why these folds cannot be used, if they cannot."""
        if self.kind == "time" and not self.counted[numbers == EARLIEST].any():
            return "the earliest rows have no weight"
        scored = _scored_numbers(numbers, self.group_openers)
        counted = self.counted & (scored >= 0)
        width = max(1, self.problem.n_classes)
        bins = scored[counted].astype(np.intp) * width + self.classes[counted]
        present = np.bincount(bins, minlength=n_folds * width).reshape(n_folds, width) > 0
        if not present.any(axis=1).all():
            if self.group_openers is not None:
                return (
                    "a period brings no new group to score (leave out --group to score every row)"
                )
            return "a fold would have no row to score"
        if every_class and not present.all():
            return f"a fold would have no row of {self._class_name(present.all(axis=0).argmin())}"
        return None

    def _fault_of_earliest(self, numbers: np.ndarray) -> str | None:
        """Why the first training part cannot give two inner folds of every class, if it cannot."""
        if self.problem.times is None or not self.metric.needs_every_class:
            return None
        times, classes = (each[numbers == EARLIEST] for each in (self.problem.times, self.classes))
        is_whole = len(np.unique(classes)) == self.problem.n_classes
        if is_whole and cut_by_time_and_class(times, classes, 2, 1, 1 / 3).max() > EARLIEST:
            return None
        return "the earliest rows have too few of some class"

    def _note_reduction(self, role: str, wanted: int, n_folds: int, cause: str) -> None:
        if n_folds < self.reductions.get(role, (wanted,))[0]:
            text = f"{n_folds} {role} folds are used instead of {wanted}, because {cause}."
            self.reductions[role] = n_folds, Note(text)

    def _class_name(self, number: np.integer) -> str:
        return f"class {str(self.problem.target.classes[number])!r}"

    def _find_duplicates(self) -> None:
        first = first_duplicates(self.problem.table)
        rows = np.arange(len(first))
        if not (n_repeats := int(np.count_nonzero(first != rows))):
            return
        text = f"The features of {counted(n_repeats, 'row')} are identical to an earlier row's."
        if kind := self.problem.duplicates:
            text += f" {_CAUSES_OF_DUPLICATES[kind]}"
        if kind not in NATURAL and (
            self.kind in ("random", "stratified") or self.problem.groups_inferred
        ):
            together = kept_together(first, kind)
            if together.any():
                text += self._keep_together(np.where(together, first, rows))
            if n_split := np.count_nonzero((np.bincount(first)[first] > 1) & ~together):
                text += f" Common combinations ({n_split:,} rows in all) are split like other rows."
        self.notes.append(Note(text))

    def _keep_together(self, sets: np.ndarray) -> str:
        joined = sets if self.labels is None else merge_groups(self.labels, sets)
        if joined is None:
            return " They link too many groups to stay on one side of each split."
        self.labels = joined
        if self.problem.given_splits:
            return " Identical rows stay on one side of each inner fold."
        return " Identical rows stay on one side of each split, so the scores are for unseen rows."


def _times_before(role: str) -> int:
    """The first outer fold trains on at least three times, which make two inner folds."""
    return 3 if role == "outer" else 1
