"""A quick model that shows what a split does to a score, before any algorithm has run.

It stacks a ridge regression on splines, nearest neighbours, and the means of a row's group and of
its neighbours in time. The last three memorise rows, which random folds reward.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from automl.contract.extensions import Metric
from automl.contract.objective import MIN_SHARE_WITHOUT_LINK
from automl.preprocessing.ngrams import corpora_of
from automl.splits.assignment import Units, cut_by_time
from automl.splits.duplicates import first_duplicates, kept_together
from automl.tables.problem import Problem

MAX_ROWS = 4_000
N_FOLDS = 5
_MAX_SCREENED_COLUMNS, _MAX_COLUMNS, _MAX_LEVELS = 100, 16, 24
_N_NEIGHBOURS, _QUERIES_PER_CHUNK = 4, 64
_RIDGE_PENALTY = 1.0
#: A gain must be this share of the squared error. Classes leave more that nothing explains.
_MIN_GAIN, _MIN_GAIN_OF_CLASSES = 0.1, 0.04
_MIN_STANDARD_ERRORS = 3.0


@dataclass(frozen=True, eq=False)
class Folds:
    """A fold number for each row of a probe. Forward folds train on the lower numbers only."""

    numbers: np.ndarray
    forward: bool = False

    @classmethod
    def at_random(cls, n_rows: int, groups: np.ndarray | None = None) -> Folds:
        units = Units.gather(groups, np.zeros(n_rows, np.uint8))
        return cls(units.assign(N_FOLDS, np.random.default_rng(0)))

    @classmethod
    def by_time(cls, times: np.ndarray) -> Folds:
        return cls(cut_by_time(times, min(N_FOLDS, len(np.unique(times)) - 3), 3), forward=True)

    def shuffled(self) -> Folds:
        """Random folds that train on just as many rows."""
        return Folds(np.random.default_rng(0).permutation(self.numbers), self.forward)

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for fold in range(self.numbers.max() + 1):
            train = self.numbers < fold if self.forward else self.numbers != fold
            if train.any() and (self.numbers == fold).any():
                yield np.flatnonzero(train), np.flatnonzero(self.numbers == fold)


def subsample(problem: Problem, rows: np.ndarray, groups: np.ndarray, size: int) -> np.ndarray:
    """As `sample_groups`, less the duplicates, so that no id or date is blamed for their effect."""
    rows = sample_groups(problem, rows, groups, size)
    first = first_duplicates(problem.table.take(rows))
    return rows[~kept_together(first) | (first == np.arange(len(rows)))]


def sample_groups(
    problem: Problem, rows: np.ndarray, groups: np.ndarray, group_size: int
) -> np.ndarray:
    """About `MAX_ROWS` of `rows`: whole groups, or some `group_size` rows of each large one."""
    generator = np.random.default_rng(0)
    if problem.weights is not None:
        rows = rows[problem.weights[rows] > 0]
    if (share := MAX_ROWS / max(len(rows), 1)) < 1:
        sizes = np.bincount(groups[rows])
        within = np.clip(group_size * np.count_nonzero(sizes) / len(rows), share, 1)
        rows = rows[(generator.random(len(sizes)) < share / within)[groups[rows]]]
        rows = np.sort(generator.choice(rows, min(len(rows), MAX_ROWS), replace=False))
    return rows


def target_matrix(problem: Problem, rows: np.ndarray) -> np.ndarray:
    """A column for each class, or one of regression targets scaled to at most 1."""
    y = problem.y[rows]
    if problem.n_classes:
        return (y[:, None] == np.arange(problem.n_classes)).astype(np.float64)
    return y[:, None] / (np.abs(y).max(initial=0) or 1.0)


def group_sums(groups: np.ndarray, values: np.ndarray, n_groups: int = 0) -> np.ndarray:
    return np.column_stack([np.bincount(groups, column, n_groups) for column in values.T])


def explained_share(groups: np.ndarray, targets: np.ndarray) -> float:
    """The share of variance that the groups' means explain, less what they would by chance."""
    sizes, centred = np.bincount(groups), targets - targets.mean(axis=0)
    total, spare = (centred**2).sum(), len(groups) - np.count_nonzero(sizes)
    if not total or not spare:
        return 0.0
    between = (group_sums(groups, centred) ** 2 / sizes.clip(1)[:, None]).sum()
    return float(1 - (1 - between / total) * (len(groups) - 1) / spare)


def standardised(numbers: np.ndarray) -> np.ndarray:
    """With mean 0 and deviation 1. Missing cells are 0, and outliers are clipped."""
    known = np.isfinite(numbers)
    result = np.zeros(len(numbers))
    if known.any():
        feature = numbers[known].astype(np.float64)
        feature /= np.abs(feature).max() or 1.0
        result[known] = (feature - feature.mean()) / (feature.std() or 1.0)
    return result.clip(-5, 5)


def spline(numbers: np.ndarray, n_knots: int) -> np.ndarray:
    """A basis of piecewise linear functions, with knots at quantiles."""
    knots = np.unique(np.sort(numbers)[np.arange(1, n_knots + 1) * len(numbers) // (n_knots + 1)])
    return np.column_stack([numbers, np.maximum(numbers[:, None] - knots, 0)])


def one_hot(codes: np.ndarray) -> np.ndarray:
    levels, counts = np.unique(codes, return_counts=True)
    commonest = levels[np.argsort(-counts, kind="stable")[:_MAX_LEVELS]]
    return (codes[:, None] == commonest).astype(np.float64)


class Probe:
    """The quick model on some rows of a problem, without the raw columns that are `left_out`."""

    def __init__(self, problem: Problem, rows: np.ndarray, left_out: Collection[str]) -> None:
        self.problem, self.rows, self.targets = problem, rows, target_matrix(problem, rows)
        used = [i for i, name in enumerate(problem.schema.sources) if name not in left_out]
        used = [index for index in used if index not in corpora_of(problem.table)]
        used = used[:: len(used) // _MAX_SCREENED_COLUMNS + 1]
        columns = [
            (problem.table.column(index)[rows], bool(problem.table.columns[index].levels))
            for index in used
        ]
        if len(columns) > _MAX_COLUMNS:
            columns.sort(key=lambda column: -self._relevance(*column))
        #: Each column's coordinates in the space where neighbours are found.
        self.coordinates: list[np.ndarray] = []
        bases = [np.empty((len(rows), 0))]
        for feature, is_categorical in columns[:_MAX_COLUMNS]:
            points = one_hot(feature) if is_categorical else standardised(feature)[:, None]
            self.coordinates.append(points)
            bases.append(points if is_categorical else spline(points[:, 0], 3))
        self.basis = np.hstack(bases)

    def _relevance(self, feature: np.ndarray, is_categorical: bool) -> float:
        bins = (
            np.nan_to_num(feature, nan=-1) + 1 if is_categorical else 2 * standardised(feature) + 10
        )
        return explained_share(bins.astype(np.intp), self.targets)

    def additive(self, folds: Folds, *terms: np.ndarray) -> list[np.ndarray]:
        """For each fold, the ridge regression's predictions for every row, with further `terms`."""
        basis, fitted = np.hstack([self.basis, *terms]), []
        for train, _ in folds:
            centred, mean = basis - basis[train].mean(axis=0), self.targets[train].mean(axis=0)
            seen = centred[train]
            gram = seen.T @ seen + _RIDGE_PENALTY * np.eye(basis.shape[1])
            slopes = np.linalg.solve(gram, seen.T @ (self.targets[train] - mean))
            fitted.append(mean + centred @ slopes)
        return fitted

    def members(
        self, folds: Folds, fitted: Sequence[np.ndarray], local_models: Sequence[LocalModel] = ()
    ) -> list[np.ndarray]:
        """Out-of-fold predictions: `fitted`, and each local model of residuals and target."""
        members = np.zeros((1 + 2 * len(local_models), *self.targets.shape))
        for (train, test), predictions in zip(folds, fitted, strict=True):
            mean = np.broadcast_to(self.targets[train].mean(axis=0), predictions.shape)
            starts = np.hstack([predictions, mean])
            residuals = np.tile(self.targets, 2) - starts
            members[0, test] = predictions[test]
            for index, local_model in enumerate(local_models):
                corrected = starts[test] + local_model.predict(train, test, residuals)
                members[2 * index + 1 : 2 * index + 3, test] = np.hsplit(corrected, 2)
        return list(members)

    def stack(self, folds: Folds, members: Sequence[np.ndarray]) -> np.ndarray:
        """The best average of the members and the training mean. Rows in no fold get NaN."""
        mean, scored = np.full(self.targets.shape, np.nan), folds.numbers >= 0
        for train, test in folds:
            mean[test] = self.targets[train].mean(axis=0)
        stacked = np.array([mean, *members])
        errors = (stacked[:, scored] - self.targets[scored]).reshape(len(stacked), -1)
        gram, counts = errors @ errors.T, np.zeros(len(stacked))
        for _ in range(20):  # greedy selection with replacement, as for the ensemble
            counts[(2 * gram @ counts + gram.diagonal()).argmin()] += 1
        return np.tensordot(counts / counts.sum(), stacked, 1)

    def is_better(self, one: np.ndarray, other: np.ndarray) -> bool:
        """Whether `one` has less error than `other`, by enough to matter and beyond chance."""
        ours, theirs = (((each - self.targets) ** 2).sum(axis=1) for each in (one, other))
        if not (both := np.isfinite(ours + theirs)).any():
            return False
        ours, theirs = ours[both], theirs[both]
        min_gain = _MIN_GAIN_OF_CLASSES if self.problem.n_classes else _MIN_GAIN
        gains = np.sqrt(theirs) - np.sqrt(ours)  # a few large errors would hide the rest
        is_sure = gains.mean() * np.sqrt(len(gains)) > _MIN_STANDARD_ERRORS * gains.std()
        # Where the target is a formula of the columns, only the ridge penalty's error is left.
        floor = 1e-4 * self.targets.var(axis=0).sum()
        return bool(is_sure and ours.mean() + floor < (1 - min_gain) * theirs.mean())

    def score(self, metric: Metric, folds: Folds, predictions: np.ndarray) -> float:
        """The mean over the folds, in the user's units. NaN if no fold can be scored."""
        y, weights, scores = self.problem.y[self.rows], self.problem.weights, []
        if self.problem.n_classes:
            predictions = predictions.clip(0.02 / self.problem.n_classes)
            predictions /= predictions.sum(axis=1, keepdims=True)
        else:
            predictions = predictions[:, 0] * np.abs(y).max()
            if metric.objective and metric.objective.link == "log":
                predictions = predictions.clip(MIN_SHARE_WITHOUT_LINK * y.mean())
        for _, test in folds:
            if not metric.needs_every_class or self.targets[test].any(axis=0).all():
                fold_weights = None if weights is None else weights[self.rows[test]]
                scores.append(metric.score(y[test], predictions[test], fold_weights))
        return float(np.mean(scores)) if scores else np.nan


class LocalModel:
    """A way to predict a row from the training rows that are like it."""

    def predict(self, train: np.ndarray, test: np.ndarray, values: np.ndarray) -> np.ndarray:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class GroupMeans(LocalModel):
    groups: np.ndarray

    def predict(self, train: np.ndarray, test: np.ndarray, values: np.ndarray) -> np.ndarray:
        seen, n_groups = self.groups[train], self.groups.max() + 1
        sizes = np.bincount(seen, minlength=n_groups).clip(1)
        return (group_sums(seen, values[train], n_groups) / sizes[:, None])[self.groups[test]]


@dataclass(frozen=True, eq=False)
class MovingAverage(LocalModel):
    """The mean of the `reach` training rows before a row in its series, and of those after."""

    times: np.ndarray
    series: np.ndarray
    reach: int

    def predict(self, train: np.ndarray, test: np.ndarray, values: np.ndarray) -> np.ndarray:
        # Rows of one time are shuffled, because a file may be sorted by its target.
        ties = np.random.default_rng(0).random(len(self.times))
        places = np.argsort(np.lexsort((ties, self.times, self.series)))
        train = train[np.argsort(places[train])]
        middle = np.searchsorted(places[train], places[test])
        start = np.searchsorted(self.series[train], self.series[test]).clip(middle - self.reach)
        end = np.searchsorted(self.series[train], self.series[test], "right")
        end = np.minimum(end, middle + self.reach)
        sums = np.vstack([np.zeros(values.shape[1]), values[train].cumsum(axis=0)])
        return (sums[end] - sums[start]) / (end - start).clip(1)[:, None]


class Neighbours(LocalModel):
    def __init__(self, coordinates: Sequence[np.ndarray]) -> None:
        self.points = np.hstack(coordinates, dtype=np.float32)

    def nearest(self, train: np.ndarray, test: np.ndarray, count: int) -> np.ndarray:
        """For each of `test`, the `count` nearest of `train`."""
        seen = self.points[train]
        # One product then gives each squared distance, less the query's own constant.
        seen = np.vstack([-2 * seen.T, (seen**2).sum(axis=1)])
        queries = np.hstack([self.points[test], np.ones((len(test), 1), np.float32)])
        found = np.empty((len(test), count), np.intp)
        for start in range(0, len(test), _QUERIES_PER_CHUNK):
            distances = queries[start : start + _QUERIES_PER_CHUNK] @ seen
            for nearest in found[start : start + _QUERIES_PER_CHUNK].T:
                nearest[:] = distances.argmin(axis=1)
                distances[np.arange(len(distances)), nearest] = np.inf
        return train[found]

    def predict(self, train: np.ndarray, test: np.ndarray, values: np.ndarray) -> np.ndarray:
        # Ties go to the first row, which in a sorted file would tell of the target.
        train = np.random.default_rng(0).permutation(train)
        return values[self.nearest(train, test, _N_NEIGHBOURS)].mean(axis=1)


@dataclass(frozen=True)
class OptimisticSplit:
    """A column that makes random folds optimistic, with the probe's score either way."""

    column: str
    random_score: float
    blocked_score: float
    n_rows: int
    #: Whether it could as well be a category whose levels new rows will share.
    is_ambiguous: bool = False
