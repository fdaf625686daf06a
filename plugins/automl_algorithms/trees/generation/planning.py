"""Choosing the generated features of a fit.

A tree needs a staircase of splits to follow `a > b`, and one split on `a - b`. Quick fits on a
sample find the useful columns, then the useful numbers among those drawn from them, and last the
joint levels that explain what is left.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

import automl
from automl_algorithms.trees.binning.derived import DerivedColumns
from automl_algorithms.trees.binning.features import FeaturePlan
from automl_algorithms.trees.binning.mapper import Formula
from automl_algorithms.trees.binning.target_statistics import MAX_CLASSES
from automl_algorithms.trees.boosting.booster import BoosterParams
from automl_algorithms.trees.generation.candidates import Candidates
from automl_algorithms.trees.generation.screening import (
    OutOfTimeError,
    agreement,
    quick_fit,
    sample_of,
)

_SAMPLED_ROWS, _MIN_SAMPLED_ROWS, _MAX_SAMPLED_VALUES = 8192, 1024, 1 << 21
#: Joint levels need more rows to show in a sample than numbers do.
_SAMPLED_ROWS_FOR_KEYS = 32_768
_MAX_COLUMNS, _MAX_SPARSE_COLUMNS = 64, 256
_KEYS_PER_PASS = 128
#: Bounds on the training rows times the generated features, and times the tables of keys.
_MAX_GENERATED_BINS, _MAX_TABLE_ENTRIES = 1 << 25, 1 << 22
#: A column that the quick fit ignored is drawn as if it had this share of the mean gain.
_MIN_USEFULNESS = 0.1
_FEW_LEVELS = 32
#: With more classes, the noise in a key's statistics outweighs what they add to splits on numbers.
_MAX_CLASSES_FOR_NUMBER_KEYS = 4
_COLUMNS_FIT = 30, BoosterParams(0.25, max_depth=5, reg_lambda=10.0, colsample_bytree=0.8)
_NUMBERS_FIT = 40, BoosterParams(0.15, max_depth=4, reg_lambda=10.0, colsample_bytree=0.3)
_RESIDUALS_FIT = 50, BoosterParams(0.25, max_depth=4, reg_lambda=10.0)


class Wanted(NamedTuple):
    """The most features of each family, and how to screen them. See docs/trees.md."""

    n_arithmetic: int = 0
    n_group_statistics: int = 0
    n_crosses: int = 0
    n_subsets: int = 0
    candidates_per_feature: float = 4.0
    min_agreement: float | None = 3.0

    def affordable(self, n_rows: int, n_classes: int) -> "Wanted":
        """Scale the counts down for a long table, and those of keys for many classes too."""
        per_key = min(n_classes, MAX_CLASSES) if n_classes > 2 else 1
        n_numbers, n_keys = self.n_arithmetic + self.n_group_statistics, sum(self[2:4])
        share = min(1, _MAX_GENERATED_BINS / n_rows / max(n_numbers + 3 * n_keys, 1))
        key_share = min(share, share * 2 / per_key, _MAX_TABLE_ENTRIES / n_rows / max(n_keys, 1))
        shares = share, share, key_share, key_share
        counts = (round(count * part) for count, part in zip(self[:4], shares, strict=True))
        return self._replace(**dict(zip(self._fields, counts, strict=False)))


def _usefulness(sample: automl.Fold, context: automl.FitContext) -> dict[int, float]:
    """Give the columns that features may be made from, and their gains."""
    plan = FeaturePlan.of(sample.table, max_bin=32, max_native_levels=2)
    gains = quick_fit(sample, plan, *_COLUMNS_FIT, context).gains
    # A generated feature could carry a constrained column's effect in the wrong direction.
    free = np.flatnonzero(sample.objective.monotone_signs(sample.table.columns) == 0).tolist()
    floor = _MIN_USEFULNESS * gains.total() / max(len(gains), 1) or 1.0
    useful = sorted(free, key=lambda column: -gains[Formula(column)])[:_MAX_COLUMNS]
    return {column: gains[Formula(column)] + floor for column in useful}


def _extended(
    plan: FeaturePlan,
    derived: DerivedColumns,
    numbers: list[Formula],
    keys: list[int],
    counted: list[int],
) -> FeaturePlan:
    """Add features to a plan, with only the derived columns that they need."""
    kept, places = derived.select(keys + [c for f in numbers for c in (f.source, f.other)])
    new = places.tolist()
    return replace(
        plan,
        derived=kept,
        generated=tuple(f._replace(source=new[f.source], other=new[f.other]) for f in numbers),
        keys=tuple(new[key] for key in keys),
        counted=tuple(new[key] for key in counted),
    )


class _Planner:
    """Draws and screens the candidates of one fit."""

    def __init__(self, train: automl.Fold, wanted: Wanted, context: automl.FitContext) -> None:
        self._train, self._wanted, self._context = train, wanted, context
        affordable = max(_MAX_SAMPLED_VALUES // max(train.table.n_columns, 1), _MIN_SAMPLED_ROWS)
        self._sample = sample = sample_of(train, min(_SAMPLED_ROWS, affordable))
        self._max_rows = min(_SAMPLED_ROWS_FOR_KEYS, 4 * affordable)
        useful = train.cached("trees usefulness", lambda: _usefulness(sample, context))
        self.candidates = Candidates(sample.table, useful, context.seed)
        # The quick fits of a wide table leave out the columns that matter least.
        plan = FeaturePlan.of(sample.table, max_bin=32, max_native_levels=_FEW_LEVELS)
        self._plain = (
            replace(
                plan,
                numbers=tuple(f for f in plan.numbers if f.source in useful),
                native=tuple(column for column in plan.native if column in useful),
                target_encoded=tuple(f for f in plan.target_encoded if f.source in useful),
            )
            if train.table.n_columns > _MAX_COLUMNS
            else plan
        )

    def _n_candidates(self, count: int) -> int:
        return math.ceil(count * self._wanted.candidates_per_feature)

    def _with_numbers(self, numbers: list[Formula]) -> FeaturePlan:
        return replace(self._plain, derived=self.candidates.derived, generated=tuple(numbers))

    def numbers(self) -> list[Formula]:
        """Keep the candidates with the most gain in a quick fit on them all."""
        wanted, candidates = self._wanted, self.candidates
        counts = wanted.n_arithmetic, wanted.n_group_statistics
        families = [
            candidates.arithmetic(self._n_candidates(counts[0])),
            candidates.group_statistics(self._n_candidates(counts[1])),
        ]
        if wanted.candidates_per_feature > 1 and any(families):
            plan = self._with_numbers(families[0] + families[1])
            gains = quick_fit(self._sample, plan, *_NUMBERS_FIT, self._context).gains
            families = [
                [f for f, _ in gains.most_common() if f in own] for own in map(set, families)
            ]
        return families[0][: counts[0]] + families[1][: counts[1]]

    def n_levels(self, key: int) -> list[int]:
        """Give the number of levels of each column in a key, which is 0 for a number."""
        inputs = self.candidates.derived.inputs_of(Formula(key))
        return [len(self._train.table.columns[column].levels) for column in inputs]

    def _of_categories(self, keys: list[int]) -> list[int]:
        return [key for key in keys if all(self.n_levels(key))]

    def keys(self, numbers: list[Formula]) -> list[int]:
        """Keep the candidates whose levels agree most on the residuals of a quick fit."""
        wanted, derived = self._wanted, self.candidates.derived
        crosses = self.candidates.crosses(self._n_candidates(wanted.n_crosses))
        subsets = self.candidates.subsets(self._n_candidates(wanted.n_subsets))
        if self._train.n_classes > _MAX_CLASSES_FOR_NUMBER_KEYS:
            crosses, subsets = self._of_categories(crosses), self._of_categories(subsets)
        if wanted.min_agreement is not None and (crosses or subsets):
            sample = self._sample
            if len(sample.target) < len(self._train.target):
                sample = sample_of(self._train, self._max_rows)
            plan = _extended(self._plain, derived, numbers, [], [])
            residuals = quick_fit(sample, plan, *_RESIDUALS_FIT, self._context).residuals
            # Trees cannot cross a large category by themselves, and its crosses have too few rows
            # a level for the test. So they need not pass.
            large = [key for key in crosses if max(self.n_levels(key)) > _FEW_LEVELS]
            passed = []
            for family in (crosses, subsets):
                scores = [
                    agreement(residuals, keys)
                    for start in range(0, len(family), _KEYS_PER_PASS)
                    for keys in derived.keys(sample.table, family[start : start + _KEYS_PER_PASS])
                ]
                order = np.argsort(np.negative(scores), kind="stable")
                passed.append([family[i] for i in order if scores[i] > wanted.min_agreement])
            crosses, subsets = list(dict.fromkeys(passed[0] + large)), passed[1]
        return list(dict.fromkeys(crosses[: wanted.n_crosses] + subsets[: wanted.n_subsets]))

    def extend(self, plan: FeaturePlan) -> FeaturePlan:
        """Add the features that are kept to a plan."""
        numbers = self.numbers()
        keys = self.keys(numbers)
        # The count of a level that has numbers in it mostly helps trees to single out rows.
        return _extended(plan, self.candidates.derived, numbers, keys, self._of_categories(keys))


def with_generated(
    train: automl.Fold, plan: FeaturePlan, wanted: Wanted, context: automl.FitContext
) -> FeaturePlan:
    """Add generated features to a plan, unless the table is sparse and wide or time runs out.

    Parameters
    ----------
    train : automl.Fold
    plan : FeaturePlan
    wanted : Wanted
    context : automl.FitContext
        Its seed decides which candidates are drawn.

    Returns
    -------
    FeaturePlan
    """
    wanted = wanted.affordable(max(len(train.target), 1), train.n_classes)
    is_too_wide = train.table.is_sparse and train.table.n_columns > _MAX_SPARSE_COLUMNS
    if is_too_wide or not any(wanted[:4]):
        return plan
    try:
        key = ("trees generated", plan, wanted, context.seed)
        return train.cached(key, lambda: _Planner(train, wanted, context).extend(plan))
    except OutOfTimeError:
        return plan
