"""Prediction intervals, by normalised and Mondrian conformal calibration of out-of-fold errors.

An additive model of the prediction and a few features estimates each row's scale of error. Errors
are divided by their cross-fitted scale, and their quantiles are kept for a few ranges of the
prediction. Only coefficients, rounded knots and means of several errors are stored.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from automl._utils.machine import one_blas_thread
from automl._utils.plain import plain
from automl.contract.model import Model
from automl.contract.table import Table
from automl.errors import InputError
from automl.preprocessing.ngrams import corpora_of

#: More rows than this would move a 90% interval's coverage by under half a point.
MAX_ROWS = 8_000
#: A short time budget allows fewer, down to this many.
_MIN_BUDGET_ROWS, _ROWS_PER_BUDGET_SECOND = 2_000, 500
_SECONDS_PER_MODEL, _SECONDS_PER_ROW = 0.002, 1.5e-6
_MAX_SCREENED_COLUMNS, _MAX_COLUMNS, _SCREENING_ROWS = 200, 12, 3_000
_MAX_KNOTS, _MAX_LEVELS, _MIN_ROWS_PER_KNOT = 8, 12, 15
_PENALTIES = (4.0, 30.0, 250.0)
#: Errors count as at least this share of their median, so that tiny ones do not rule the logs.
_ERROR_FLOOR = 0.5
_POWERS = (1.0, 1.25, 1.5, 1.75, 2.0)
#: The weight of a regressor for a steady trend with the prediction, which is so barely penalised.
_TREND_WEIGHT = 1.5
_MAX_RANGES, _MIN_ROWS_PER_RANGE = 5, 200
#: A stored quantile is the mean of at least this many errors.
_MIN_ERRORS_PER_QUANTILE, _N_QUANTILES = 3, 41
#: The column number that stands for the prediction.
_PREDICTION = -1


@plain
class ScaleTerm(NamedTuple):
    """What one column adds to the logarithm of a row's scale."""

    column: int
    #: For numbers, the corners of a piecewise linear function. For categories, their codes.
    knots: Sequence[float]
    #: One for each knot, and a last one for missing values and other categories.
    values: Sequence[float]

    def evaluate(self, cells: np.ndarray, is_categorical: bool) -> np.ndarray:
        """The term for each cell. Missing cells and unknown levels get the last value."""
        found = np.interp(cells, self.knots, self.values[:-1])
        is_known = np.isin(cells, self.knots) if is_categorical else ~np.isnan(cells)
        return np.where(is_known, found, self.values[-1])


@plain
class ErrorQuantiles(NamedTuple):
    """The distribution of scaled errors in one range of the prediction."""

    #: The share of rows whose target is 0, for a target that is never negative. They are left out
    #: of the quantiles.
    zero_share: float
    #: The log odds of some probabilities, and the quantiles at them.
    log_odds: Sequence[float]
    quantiles: Sequence[float]

    def bounds(self, level: float) -> tuple[float, float]:
        """Equal tails, shifted if they would leave out the prediction, or only some of the 0s."""
        zeros = self.zero_share
        below = 1 / (1 + np.exp(-np.interp(0, self.quantiles, self.log_odds)))
        centre = zeros + (1 - zeros) * below
        tail = float(np.clip((1 - level) / 2, centre - level, centre))
        if zeros > min(tail, (1 - level) / 2):
            return -np.inf, max(self._quantile(level), 0.0)
        return min(self._quantile(tail), 0.0), max(self._quantile(tail + level), 0.0)

    def _quantile(self, probability: float) -> float:
        if probability <= self.zero_share:
            return -np.inf
        share = min((probability - self.zero_share) / (1 - self.zero_share), 1 - 1e-16)
        wanted, x, y = _logit(share), self.log_odds, self.quantiles
        # Past the last quantile the tail is exponential, at the rate of the outer quarter.
        reach = max(len(x) // 4, 1)
        if wanted > x[-1]:
            return y[-1] + (wanted - x[-1]) * (y[-1] - y[-1 - reach]) / (x[-1] - x[-1 - reach])
        if wanted < x[0]:
            return y[0] + (wanted - x[0]) * (y[reach] - y[0]) / (x[reach] - x[0])
        return float(np.interp(wanted, x, y))


@plain
class Intervals(NamedTuple):
    """All that a model needs to put an interval of any level around its predictions."""

    terms: Sequence[ScaleTerm]
    #: The predictions that divide the ranges, and each range's errors.
    edges: Sequence[float]
    errors: Sequence[ErrorQuantiles]
    is_non_negative: bool

    @classmethod
    def from_json(cls, fields: Sequence[Any]) -> Intervals:
        """Rebuild the intervals from their stored fields."""
        terms, edges, errors, is_non_negative = fields
        terms, errors = [ScaleTerm(*t) for t in terms], [ErrorQuantiles(*e) for e in errors]
        return cls(terms, edges, errors, is_non_negative)

    def around(self, predictions: np.ndarray, table: Table, level: float) -> np.ndarray:
        """The (rows, 2) lower and upper bounds for a table's rows and their predictions."""
        logs = np.zeros(len(predictions))
        if self.is_non_negative:
            predictions = np.maximum(predictions, 0)
        for term in self.terms:
            logs += term.evaluate(*_cells(table, predictions, term.column))
        by_range = np.array([errors.bounds(level) for errors in self.errors])
        scaled = by_range[np.searchsorted(self.edges, predictions)]
        bounds = predictions[:, None] + np.exp(logs)[:, None] * scaled
        return np.maximum(bounds, 0) if self.is_non_negative else bounds


@dataclass(frozen=True, eq=False)
class IntervalModel(Model):
    """Predicts three columns: a model's prediction, and its lower and upper bound."""

    model: Model
    intervals: Intervals
    level: float

    def __post_init__(self) -> None:
        if not (isinstance(self.level, Real) and 0 < self.level < 1):
            raise InputError(
                f"An interval's level must be above 0 and below 1, such as 0.9, not {self.level!r}."
            )

    def predict(self, table: Table, threads: int) -> np.ndarray:
        """Return shape (rows, 3): the prediction, then its lower and upper bounds."""
        predictions = np.asarray(self.model.predict(table, threads), np.float64)
        bounds = self.intervals.around(predictions, table, float(self.level))
        return np.column_stack([predictions, bounds])


def calibration_rows(time_budget: float | None) -> int:
    """The most rows to calibrate on."""
    affordable = _ROWS_PER_BUDGET_SECOND * time_budget if time_budget else MAX_ROWS
    return int(min(max(affordable, _MIN_BUDGET_ROWS), MAX_ROWS))


def calibration_seconds(n_rows: int, n_models: int) -> float:
    """About how long it takes to calibrate some models on this many rows."""
    return n_models * (_SECONDS_PER_MODEL + _SECONDS_PER_ROW * n_rows)


class Calibrator:
    """Learns `Intervals` for any model's out-of-fold predictions of the same rows.

    Parameters
    ----------
    table : Table
        The features of all rows.
    target : ndarray of shape (rows,)
    weights : ndarray of shape (rows,) or None
    folds : sequence of ndarray
        The row numbers of each validation fold. Scales are cross-fitted over these, so that groups
        and periods stay whole.
    max_rows : int
        With more validation rows, a random sample of this size is used.
    """

    def __init__(
        self,
        table: Table,
        target: np.ndarray,
        weights: np.ndarray | None,
        folds: Sequence[np.ndarray],
        max_rows: int = MAX_ROWS,
    ) -> None:
        rows = np.concatenate(folds)
        kept = np.arange(len(rows)) if weights is None else np.flatnonzero(weights[rows])
        kept = self._kept = np.random.default_rng(0).permutation(kept)[:max_rows]
        self._folds = np.repeat(np.arange(len(folds)), list(map(len, folds)))[kept]
        if len(folds) == 1:
            self._folds = np.arange(len(kept)) % 5
        rows = rows[kept]
        self._target, self._is_non_negative = target[rows], bool(target.min() >= 0)
        self._weights = np.ones(len(rows)) if weights is None else weights[rows] / weights.max()
        table, step = table.take(rows), table.n_columns // _MAX_SCREENED_COLUMNS + 1
        if table.is_sparse:
            table = Table.from_array(table.sparse().tocsc(), table.columns)
        # The numbers of a text column mean nothing outside their own table.
        columns = (n for n in range(0, table.n_columns, step) if n not in corpora_of(table))
        bases = (_Basis(n, *_cells(table, self._target, n)) for n in columns)
        self._bases = [basis for basis in bases if basis.knots.size]

    def fit(self, out_of_fold: np.ndarray) -> Intervals | None:
        """Calibrate on predictions for the folds in turn. With too few rows, give None."""
        if len(self._kept) < 2 * _MIN_ERRORS_PER_QUANTILE:
            return None
        predictions = np.maximum(out_of_fold[self._kept], 0 if self._is_non_negative else -np.inf)
        errors, weights = self._target - predictions, self._weights
        terms, scales = self._fit_scale(predictions, np.abs(errors))
        n_ranges = np.clip(_effective_rows(weights) // _MIN_ROWS_PER_RANGE, 1, _MAX_RANGES)
        edges = _rounded_quantiles(predictions, np.arange(1, n_ranges) / n_ranges)
        edges = _merge_small_ranges(edges, predictions)
        ranges = np.searchsorted(edges, predictions)
        is_zero = (self._target == 0) & self._is_non_negative
        quantiles = [
            _error_quantiles((errors / scales)[own], weights[own], is_zero[own])
            for own in (ranges == n for n in range(len(edges) + 1))
        ]
        return Intervals(terms, edges.tolist(), quantiles, self._is_non_negative)

    def _fit_scale(
        self, predictions: np.ndarray, sizes: np.ndarray
    ) -> tuple[list[ScaleTerm], np.ndarray]:
        """A ridge regression of the errors' logarithms, and each row's cross-fitted scale."""
        floor = _ERROR_FLOOR * (np.median(sizes) or sizes.mean() or 1.0)
        logs = np.log1p(sizes / floor)
        logs -= logs.mean()
        screened = sorted(self._bases, key=lambda basis: -basis.relevance(logs))[:_MAX_COLUMNS]
        own = _Basis(_PREDICTION, predictions, False)
        bases = [own] * bool(own.knots.size) + screened
        if not bases:
            return [], np.ones(len(logs))
        design = np.vstack([basis.design for basis in bases])
        means = design.mean(axis=1)
        design -= means[:, None]
        with one_blas_thread():
            slopes, fitted = _cross_fitted_ridge(design, logs, self._folds)
        # The floor has flattened the fit, so a Laplace likelihood chooses how far to stretch it.
        relative = sizes / floor + 1e-9
        power = min(
            _POWERS,
            key=lambda p: np.log((relative / np.exp(p * fitted)).mean()) + p * fitted.mean(),
        )
        slopes, fitted = power * slopes, power * fitted
        ends = np.cumsum([len(basis.design) for basis in bases])[:-1]
        parts = zip(bases, np.split(slopes, ends), np.split(means * slopes, ends), strict=True)
        return [basis.term(own, shifts.sum()) for basis, own, shifts in parts], np.exp(fitted)


class _Basis:
    """One column's regressors: a ramp between each two knots, or a category's indicator."""

    def __init__(self, column: int, cells: np.ndarray, is_categorical: bool) -> None:
        self._column, self._cells, self._is_categorical = column, cells, is_categorical
        known = cells[np.isfinite(cells)]
        if is_categorical:
            levels, counts = np.unique(known, return_counts=True)
            common = np.argsort(-counts, kind="stable")[:_MAX_LEVELS]
            self.knots = np.sort(levels[common[counts[common] >= _MIN_ROWS_PER_KNOT]])
        else:
            count = min(len(known) // _MIN_ROWS_PER_KNOT, _MAX_KNOTS)
            # The outer knots lie far out, as errors often grow fastest there.
            outer = max(_MIN_ROWS_PER_KNOT / 2 / max(len(known), 1), 0.005)
            self.knots = _rounded_quantiles(known, np.linspace(outer, 1 - outer, count))
        first = cells[:_SCREENING_ROWS]
        self._bins = np.where(np.isnan(first), 0, 1 + np.searchsorted(self.knots, first))

    def relevance(self, values: np.ndarray) -> float:
        """The sum of squares that its bins explain, less what they would by chance."""
        values = values[:_SCREENING_ROWS]
        counts, sums = np.bincount(self._bins), np.bincount(self._bins, values)
        return float((sums**2 / counts.clip(1)).sum() - 2 * np.count_nonzero(counts) * values.var())

    @cached_property
    def design(self) -> np.ndarray:
        """Of shape (regressors, rows)."""
        return self._regressors(self._cells)

    def term(self, slopes: np.ndarray, shift: float) -> ScaleTerm:
        values = (slopes[:, None] * self._regressors(np.append(self.knots, np.nan))).sum(axis=0)
        return ScaleTerm(self._column, self.knots.tolist(), (values - shift).round(4).tolist())

    def _regressors(self, cells: np.ndarray) -> np.ndarray:
        knots, is_missing = self.knots[:, None], np.isnan(cells)
        if self._is_categorical:
            return (cells == knots).astype(np.float64)
        ramps = ((cells - knots[:-1]) / np.diff(knots, axis=0)).clip(0, 1)
        ramps[:, is_missing] = 0.5
        if self._column == _PREDICTION:
            return np.vstack([ramps, _TREND_WEIGHT * ramps.sum(axis=0)])
        return np.vstack([ramps, is_missing])


def _cells(table: Table, predictions: np.ndarray, column: int) -> tuple[np.ndarray, bool]:
    """A term's input, and whether it is categorical."""
    if column == _PREDICTION:
        return predictions, False
    return np.asarray(table.column(column), np.float64), bool(table.columns[column].levels)


def _cross_fitted_ridge(
    design: np.ndarray, target: np.ndarray, folds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the folds' slopes and the out-of-fold fit, at the best penalty or with none."""
    members = (np.flatnonzero(folds == n) for n in np.unique(folds))
    parts = [(design.take(own, axis=1), own) for own in members]
    grams = np.array([rows @ rows.T for rows, _ in parts])
    moments = np.array([rows @ target[own] for rows, own in parts])
    grams, moments = grams.sum(axis=0) - grams, moments.sum(axis=0) - moments
    fits = [(np.zeros(len(design)), np.zeros(len(target)))]
    for penalty in _PENALTIES:
        slopes = np.linalg.solve(grams + penalty * np.eye(len(design)), moments[..., None])[..., 0]
        fitted = np.empty(len(target))
        for (rows, own), each in zip(parts, slopes, strict=True):
            fitted[own] = each @ rows
        fits.append((slopes.mean(axis=0), fitted))
    return min(fits, key=lambda fit: np.square(fit[1] - target).sum())


def _rounded_quantiles(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Distinct quantiles, rounded to about a tenth of their spacing so that none is a row's."""
    if not (len(values) and len(shares)):
        return np.empty(0)
    ranked = np.sort(values)
    found = np.unique(ranked[(shares * (len(ranked) - 1)).round().astype(np.intp)])
    gaps = np.diff(found) if len(found) > 1 else np.array([np.ptp(ranked) or 1.0])
    nearest = np.minimum(np.append(gaps[0], gaps), np.append(gaps, gaps[-1]))[: len(found)]
    steps = 10 ** np.floor(np.log10(nearest / 3))
    return np.unique((found / steps).round() * steps)


def _merge_small_ranges(edges: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Many equal predictions can leave a range nearly empty."""
    kept, start, least = [], 0, _MIN_ROWS_PER_RANGE // 2
    for edge in edges:
        below = int(np.count_nonzero(predictions <= edge))
        if min(below - start, len(predictions) - below) >= least:
            kept.append(edge)
            start = below
    return np.array(kept)


def _error_quantiles(
    errors: np.ndarray, weights: np.ndarray, is_zero: np.ndarray
) -> ErrorQuantiles:
    """The k-th of n errors has the probability k / (n + 1), as in conformal prediction."""
    if np.count_nonzero(~is_zero) < 2 * _MIN_ERRORS_PER_QUANTILE:
        is_zero = np.zeros(len(errors), bool)
    zero_share = float(weights[is_zero].sum() / weights.sum())
    order = np.flatnonzero(~is_zero)[np.argsort(errors[~is_zero], kind="stable")]
    errors, shares = errors[order], weights[order] / weights[order].sum()
    n_rows, size = _effective_rows(shares), _MIN_ERRORS_PER_QUANTILE
    log_odds = _logit(((shares.cumsum() - shares / 2) * n_rows + 0.5) / (n_rows + 1))
    # Blocks are even in log odds, which makes them small in the tails.
    starts = [0]
    for start in np.searchsorted(
        log_odds, np.linspace(log_odds[0], log_odds[-1], _N_QUANTILES)
    ).tolist():
        if min(start - starts[-1], len(errors) - start) >= size:
            starts.append(start)
    starts += [len(errors) // 2] * (len(starts) == 1)
    counts = np.diff(starts, append=len(errors))
    x, y = (np.add.reduceat(values, starts) / counts for values in (log_odds, errors))
    x += 1e-9 * np.arange(len(x))  # rows of next to no weight must not share a probability
    return ErrorQuantiles(zero_share, x.tolist(), y.tolist())


def _effective_rows(weights: np.ndarray) -> float:
    return float(weights.sum() ** 2 / np.square(weights).sum())


def _logit(share: Any) -> Any:
    return np.log(share) - np.log1p(-share)
