"""Drawing candidate features at random, from the most useful columns most often."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np

import automl
from automl_algorithms.trees.binning.derived import JOIN, ROUND, DerivedColumns, KeyTable
from automl_algorithms.trees.binning.mapper import PRODUCT, RATIO, SUM, Formula

T = TypeVar("T", bound=Hashable)
#: A few columns soon run out of new combinations.
_DRAWS_PER_CANDIDATE = 4
_MAX_SUBSET_COLUMNS = 8
#: A number counts as a category if its values have this many rows on average.
_MIN_ROWS_PER_VALUE = 4
_MIN_ROWS_PER_GROUP = 20
#: A group's mean and variance are blended with this many rows of the overall ones.
_PRIOR_ROWS = 2
#: The shares of the arithmetic that has three columns, and of the subsets that round coarsely.
_TRIPLES, _COARSE = 0.25, 0.5
#: About how many steps the interquartile range of each of three numbers is rounded to.
_COARSE_STEPS = (1, 2, 4, 8)


class ColumnSummary(NamedTuple):
    """What candidates need to know of a column.

    Attributes
    ----------
    position : int
    is_categorical : bool
    n_values : int
        The number of distinct values.
    spread : float
        The interquartile range, or where that is 0 the standard deviation.
    exact_scale : float
        A factor after which rounding keeps the values apart.
    """

    position: int
    is_categorical: bool
    n_values: int
    spread: float
    exact_scale: float

    @classmethod
    def of(cls, table: automl.Table, index: int) -> "ColumnSummary":
        """Summarise a column of an in-memory table."""
        values = table.column(index).astype(np.float64)
        values = np.sort(values[np.isfinite(values)]) if np.isfinite(values).any() else np.zeros(1)
        with np.errstate(all="ignore"):
            spread = values[len(values) * 3 // 4] - values[len(values) // 4] or values.std()
            gaps = np.diff(values)
            gaps = gaps[gaps > 0]
            decimals = np.ceil(-np.log10(np.quantile(gaps, 0.1)) - 0.01) if len(gaps) else 0
        is_categorical = bool(table.columns[index].levels)
        scale = 1.0 if is_categorical else 10.0 ** float(np.clip(decimals, -300, 300))
        return cls(index, is_categorical, len(gaps) + 1, float(spread), scale)


def _balancing_factor(spread: float, other_spread: float) -> float:
    """Give what to multiply the second of two numbers by, before they are added."""
    ratio = spread / other_spread
    # Columns of like spread probably share a unit, and then their plain difference matters.
    return 1.0 if 0.5 < ratio < 2 else ratio


class Candidates:
    """Draws features of each family. Their intermediate values go into `derived`.

    Parameters
    ----------
    table : automl.Table
        A sample of the training rows, in memory.
    usefulness : dict of int to float
        The columns to use. Each is drawn in proportion to its number.
    seed : int
    """

    def __init__(self, table: automl.Table, usefulness: dict[int, float], seed: int) -> None:
        self.derived = DerivedColumns(table.n_columns)
        self._table, self._usefulness, self._rng = table, usefulness, np.random.default_rng(seed)
        summaries = (ColumnSummary.of(table, index) for index in usefulness)
        self._columns = [column for column in summaries if column.n_values > 1]
        self._numbers = [
            column
            for column in self._columns
            if not column.is_categorical and column.n_values > 2 and 0 < column.spread < np.inf
        ]
        self._categories = [
            column
            for column in self._columns
            if column.is_categorical or column.n_values * _MIN_ROWS_PER_VALUE <= table.n_rows
        ]

    def _draws(self, pool: Sequence[ColumnSummary], count: int) -> Iterator[list[ColumnSummary]]:
        """Random orders of the pool, in which useful columns tend to come first."""
        weights = np.array([self._usefulness[column.position] for column in pool])
        times = self._rng.exponential(size=(count * _DRAWS_PER_CANDIDATE, len(pool))) / weights
        for order in np.argsort(times)[:, :_MAX_SUBSET_COLUMNS].tolist():
            yield [pool[place] for place in order]

    def _key(self, parts: Sequence[tuple[int, float]]) -> int:
        """The derived column of the joint level of columns, each rounded after its factor."""
        key, *others = (self.derived.add(Formula(c, ROUND, 0, scale)) for c, scale in sorted(parts))
        for other in others:
            key = self.derived.add(Formula(key, JOIN, other))
        return key

    def _exact_key(self, columns: Sequence[ColumnSummary]) -> int:
        return self._key([(column.position, column.exact_scale) for column in columns])

    def _combine(self, a: ColumnSummary, b: ColumnSummary, kind: int) -> Formula:
        if kind == RATIO:
            return Formula(a.position, RATIO, b.position)
        if kind == PRODUCT:
            return Formula(min(a.position, b.position), PRODUCT, max(a.position, b.position))
        factor = _balancing_factor(a.spread, b.spread)
        return Formula(a.position, SUM, b.position, factor if kind == SUM else -factor)

    def _arithmetic(self, columns: list[ColumnSummary]) -> Formula:
        first, second, size = (self._rng.random(3) * (4, 4, 1)).tolist()
        kinds = (SUM, -SUM, PRODUCT, RATIO)
        a, b = sorted(columns[:2])
        pair = self._combine(a, b, kinds[int(first)])
        if size >= _TRIPLES or len(columns) < 3:
            return pair
        kind = kinds[int(second)]
        if abs(kind) == SUM and pair.operation != SUM:  # a product has another unit than a column
            kind = PRODUCT if kind == SUM else RATIO
        return self._combine(a._replace(position=self.derived.add(pair)), columns[2], kind)

    def arithmetic(self, count: int) -> list[Formula]:
        """Draw sums, differences, products and ratios of two or three numbers."""
        if len(self._numbers) < 2:
            return []
        return _distinct(map(self._arithmetic, self._draws(self._numbers, count)), count)

    def crosses(self, count: int) -> list[int]:
        """Draw the keys of up to three categories, or numbers with few values."""
        sizes = self._rng.choice([1, 2, 3], count * _DRAWS_PER_CANDIDATE, p=[0.1, 0.5, 0.4])
        draws = self._draws(self._categories, count if self._categories else 0)
        keys = (
            self._exact_key(columns[: max(size, 1 + columns[0].is_categorical)])
            for columns, size in zip(draws, sizes, strict=False)
            if len(columns) > 1 or not columns[0].is_categorical
        )
        return _distinct(keys, count)

    def _subset(self, columns: list[ColumnSummary]) -> int:
        columns = columns[: self._rng.integers(2, len(columns) + 1)]
        if self._rng.random() >= _COARSE:
            return self._exact_key(columns)
        # Steps of pi keep round numbers away from the boundaries.
        steps = self._rng.choice(_COARSE_STEPS) * np.pi / len(columns)
        coarse = {c.position: min(steps / c.spread, c.exact_scale) for c in self._numbers}
        return self._key([(c.position, coarse.get(c.position, c.exact_scale)) for c in columns])

    def subsets(self, count: int) -> list[int]:
        """Draw the keys of subsets of the columns, with rounded numbers. The first has them all."""
        if len(self._columns) < 2 or not count:
            return []
        drawn = map(self._subset, self._draws(self._columns, count))
        return _distinct(chain([self._exact_key(self._columns)], drawn), count)

    def group_statistics(self, count: int) -> list[Formula]:
        """Draw numbers less the mean of their group, in its standard deviations."""
        n_rows = self._table.n_rows
        groups = [c for c in self._categories if c.n_values * _MIN_ROWS_PER_GROUP <= n_rows]
        if not groups or not self._numbers:
            return []
        draws = zip(self._draws(self._numbers, count), self._draws(groups, count), strict=True)
        pairs = _distinct(((a[0], b[0]) for a, b in draws if a[0] != b[0]), count)
        keys = {group: self._exact_key([group]) for _, group in pairs}
        by_row = dict(zip(keys, self.derived.keys(self._table, [*keys.values()]), strict=True))
        return [self._against_group(number, keys[group], by_row[group]) for number, group in pairs]

    def _against_group(self, number: ColumnSummary, key: int, keys: np.ndarray) -> Formula:
        values = self._table.column(number.position).astype(np.float64)
        is_known = np.isfinite(values)
        levels, codes = np.unique(keys[is_known], return_inverse=True)
        values, counts = values[is_known], np.bincount(codes) + _PRIOR_ROWS
        is_listed = counts > _PRIOR_ROWS + 2  # or the saved model would tell single rows' values

        def by_group(overall: float, by_level: np.ndarray) -> int:
            table = KeyTable(levels[is_listed], by_level[is_listed].astype(np.float32))
            return self.derived.add_table(key, table, overall)

        with np.errstate(all="ignore"):
            mean, variance = values.mean(), values.var()
            means = mean + np.bincount(codes, values - mean) / counts
            squares = np.bincount(codes, (values - means[codes]) ** 2) + _PRIOR_ROWS * variance
            centre, spread = (
                by_group(mean, means),
                by_group(variance**0.5, (squares / counts) ** 0.5),
            )
        return Formula(self.derived.add(Formula(number.position, SUM, centre, -1.0)), RATIO, spread)


def _distinct(drawn: Iterator[T], count: int) -> list[T]:
    """The first `count` that differ. No more are drawn than that takes."""
    found: dict[T, None] = {}
    while len(found) < count and (item := next(drawn, None)) is not None:
        found[item] = None
    return list(found)
