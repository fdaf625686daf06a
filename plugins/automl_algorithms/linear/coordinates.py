"""A Newton step by coordinate descent on the columns themselves, for many free coefficients.

Each output's intercept is solved for in closed form, which centres every column under the present
curvature without making it dense. Anderson extrapolation follows every few sweeps.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from automl_algorithms.linear.design import Design
from automl_algorithms.linear.local_model import LocalModel, Step
from automl_algorithms.linear.vectors import add_scaled, array_kernel, soft_threshold

_SWEEPS_PER_ROUND = 6


def coordinate_step(model: LocalModel, forcing: float, sweeps: float) -> Step:
    """Find a proximal Newton step by coordinate descent.

    Parameters
    ----------
    model : LocalModel
    forcing : float
        Stop when the residual has fallen to this share of the first.
    sweeps : float
        Stop after about this many passes over the table in any case.

    Returns
    -------
    Step
    """
    descent = _Descent(model)
    is_solved = descent.sweep(forcing)
    for _ in range(int(sweeps) // _SWEEPS_PER_ROUND):
        if is_solved or model.stop.is_timed_out:
            break
        descent.extrapolate()
        is_solved = descent.sweep(forcing)
    return Step(descent.step(), None, is_solved)


class _Duplicates(NamedTuple):
    """Sparse columns whose only entry is in the same row, as those of rare words are.

    Once standardised they are equal but for their signs, and coordinate descent converges very
    slowly on them. So it updates their total, which is then divided in closed form. `leaders` holds
    the position of each group's first weight. `groups` and `signs` have a value for each weight.
    """

    leaders: np.ndarray
    groups: np.ndarray
    signs: np.ndarray

    @classmethod
    def among(cls, design: Design, outputs: np.ndarray, columns: np.ndarray) -> _Duplicates:
        leader, signs = np.arange(len(columns)), np.ones(len(columns))
        if design.is_sparse:
            entries, rows, starts = design.by_column
            lone = np.flatnonzero(starts[columns + 1] - starts[columns] == 1)
            lone = lone[entries[starts[columns[lone]]] != 0]
            places = starts[columns[lone]]
            keys = outputs[lone] * design.n_rows + rows[places]
            _, firsts, group = np.unique(keys, return_index=True, return_inverse=True)
            leader[lone] = lone[firsts][group]
            signs[lone] = np.sign(entries[places] * entries[places[firsts]][group])
        is_leader = leader == np.arange(len(columns))
        return cls(np.flatnonzero(is_leader), (np.cumsum(is_leader) - 1)[leader], signs)

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.groups)

    def totals(self, weights: np.ndarray) -> np.ndarray:
        return np.bincount(self.groups, self.signs * weights).astype(np.float64, copy=False)

    def shared(self, totals: np.ndarray, equally: bool) -> np.ndarray:
        """An L2 term is least with equal shares. Without one, the leader takes all."""
        if equally:
            return self.signs * (totals / self.sizes)[self.groups]
        weights = np.zeros(len(self.groups))
        weights[self.leaders] = totals
        return weights


class _Descent:
    """`weights` and `moves`, the change in the scores, keep a row for each sweep of a round.

    A row of `weights` ends in the change of each intercept.
    """

    def __init__(self, model: LocalModel) -> None:
        self.model = model
        self.free = model.free[:, :-1]
        outputs, columns = np.nonzero(self.free)
        self.duplicates = _Duplicates.among(model.design, outputs, columns)
        outputs, self.columns = outputs[self.duplicates.leaders], columns[self.duplicates.leaders]
        self.ends = np.cumsum(np.bincount(outputs, minlength=len(self.free)))
        self.own, self.coupling = np.ascontiguousarray(model.curvature.own()), _coupling(model)
        self.links, squares = np.empty(len(outputs)), np.empty(len(outputs))
        _measure_columns(
            *model.design.by_column, self.columns, outputs, self.own, self.links, squares
        )
        totals = self.own.sum(axis=1) + 1e-30
        centred = np.maximum(squares - self.links**2 / totals[outputs], 1e-10 * squares + 1e-30)
        self.curvatures = np.append(centred, totals)
        self.l2 = model.penalty.l2 / self.duplicates.sizes
        start = self.duplicates.totals(model.coef[:, :-1][self.free])
        self.slopes = np.append(self._slopes(outputs) + self.l2 * start, model.gradient[:, -1])
        self.start = np.append(start, np.zeros(len(totals)))
        self.weights = np.empty((_SWEEPS_PER_ROUND + 1, len(self.start)))
        self.moves = np.zeros((_SWEEPS_PER_ROUND + 1, *self.own.shape))
        self.weights[-1], self.first_violation = self.start, 0.0

    def _slopes(self, outputs: np.ndarray) -> np.ndarray:
        """The loss's gradient in the weights of the columns as they are stored."""
        model, leaders = self.model, (outputs, self.columns)
        slopes = model.gradient[leaders] - model.penalty.l2 * model.coef[leaders]
        if model.design.is_sparse and model.design.offsets is not None:
            slopes += model.design.offsets[self.columns] * model.gradient[outputs, -1]
        return slopes

    def sweep(self, forcing: float) -> bool:
        weights, moves = self.weights[-1], self.moves[-1]
        coupled, base = np.einsum("ki,ki->i", self.coupling, moves), np.empty(moves.shape[1])
        for sweep in range(_SWEEPS_PER_ROUND):
            self.weights[sweep], self.moves[sweep] = weights, moves
            violation = _sweep_columns(
                *self.model.design.by_column,
                (self.columns, self.ends),
                (self.own, self.coupling),
                (self.start, self.slopes, self.curvatures, self.links, weights, coupled, base),
                moves,
                self.model.penalty.l1,
                self.l2,
            )
            self.first_violation = self.first_violation or violation
            if violation <= forcing * self.first_violation:
                return True
        return False

    def extrapolate(self) -> None:
        changes = np.diff(self.weights[:, : len(self.columns)], axis=0)
        products = changes @ changes.T
        products += np.eye(len(products)) * (1e-12 * products.trace() + 1e-200)
        mixture = np.linalg.solve(products, np.ones(len(products)))
        mixture /= mixture.sum()
        weights, moves = mixture @ self.weights[1:], np.einsum("s,ski->ki", mixture, self.moves[1:])
        if self._value(weights, moves) < self._value(self.weights[-1], self.moves[-1]):
            self.weights[-1], self.moves[-1] = weights, moves

    def _value(self, weights: np.ndarray, moves: np.ndarray) -> float:
        change, count = weights - self.start, len(self.columns)
        curved = np.vdot(moves, self.model.curvature.times(moves)) + self.l2 @ change[:count] ** 2
        grown = (np.abs(weights[:count]) - np.abs(self.start[:count])).sum()
        return float(self.slopes @ change + curved / 2 + self.model.penalty.l1 * grown)

    def step(self) -> np.ndarray:
        model, step = self.model, np.zeros_like(self.model.coef)
        totals, step[:, -1] = np.split(self.weights[-1], [len(self.columns)])
        weights = self.duplicates.shared(totals, equally=model.penalty.l2 > 0)
        step[:, :-1][self.free] = weights - model.coef[:, :-1][self.free]
        if model.design.is_sparse:
            step[:, -1] += step[:, :-1] @ model.design.offsets
        if len(step) > 1:
            # No one coordinate can move along a shift that all classes share.
            step[:, :-1] -= model.penalty.best_shift(model.coef[:, :-1] + step[:, :-1])
        return step


def _coupling(model: LocalModel) -> np.ndarray:
    diagonal, coupling = model.curvature
    return np.zeros(diagonal.shape) if coupling is None else coupling


@array_kernel(fastmath=True)
def _measure_columns(
    entries: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    outputs: np.ndarray,
    owns: np.ndarray,
    links: np.ndarray,
    squares: np.ndarray,
) -> None:
    """Each free weight's second derivatives: with its output's intercept, and in itself."""
    for j in range(len(columns)):
        first, end = starts[columns[j]], starts[columns[j] + 1]
        values, value_rows, own = entries[first:end], rows[first:end], owns[outputs[j]]
        link, square = 0.0, 0.0
        for i in range(len(values)):
            weighted = values[i] * own[value_rows[i] if len(rows) else np.uint32(i)]
            link += weighted
            square += weighted * values[i]
        links[j], squares[j] = link, square


@array_kernel(no_cpython_wrapper=True, forceinline=True)
def _sparse_slope(
    values: np.ndarray, rows: np.ndarray, own: np.ndarray, move: np.ndarray, base: np.ndarray
) -> float:
    """Without `fastmath`, since vector gathers only slow down columns this short."""
    slope = 0.0
    for i in range(len(values)):
        slope += values[i] * (own[rows[i]] * move[rows[i]] - base[rows[i]])
    return slope


@array_kernel(fastmath=True)
def _sweep_columns(
    entries: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    layout: tuple[np.ndarray, ...],
    matrices: tuple[np.ndarray, ...],
    vectors: tuple[np.ndarray, ...],
    moves: np.ndarray,
    l1: float,
    l2: np.ndarray,
) -> float:
    """One sweep, an output at a time. Returns the norm of the violations that it met."""
    columns, ends = layout
    owns, couplings = matrices
    start, slopes, curvatures, links, weights, coupled, base = vectors
    violation, begin = 0.0, 0
    for output in range(len(ends)):
        own, coupling, move = owns[output], couplings[output], moves[output]
        intercept = len(columns) + output
        slope = slopes[intercept]
        for i in range(len(move)):
            coupled[i] -= coupling[i] * move[i]
            base[i] = coupling[i] * coupled[i]
            slope += own[i] * move[i] - base[i]
        # The intercept's change follows each weight's, and reaches the scores after the last.
        shift = -slope / curvatures[intercept]
        violation += slope * slope * (len(ends) > 1)
        for j in range(begin, ends[output]):
            first, end = starts[columns[j]], starts[columns[j] + 1]
            values, value_rows = entries[first:end], rows[first:end]
            slope = slopes[j] + l2[j] * (weights[j] - start[j]) + links[j] * shift
            if len(rows):
                slope += _sparse_slope(values, value_rows, own, move, base)
            else:
                for i in range(len(values)):
                    slope += values[i] * (own[i] * move[i] - base[i])
            curvature = curvatures[j] + l2[j]
            weight = soft_threshold(weights[j] * curvature - slope, l1) / curvature
            change = weight - weights[j]
            if change == 0:
                continue
            weights[j] = weight
            violation += (change * curvature) * (change * curvature)
            shift -= change * links[j] / curvatures[intercept]
            if len(rows):
                for i in range(len(values)):
                    move[value_rows[i]] += change * values[i]
            else:
                add_scaled(move, change, values)
        weights[intercept] += shift
        for i in range(len(move)):
            move[i] += shift
            coupled[i] += coupling[i] * move[i]
        begin = ends[output]
    return np.sqrt(violation)
