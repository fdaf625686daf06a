"""A Newton step by coordinate descent on the columns themselves, for many free coefficients.

The intercepts are solved for in closed form, which centres every column under the present
curvature without making it dense. Anderson extrapolation follows every few sweeps.
"""

import numpy as np

from automl_algorithms.jit import kernel
from automl_algorithms.linear.local_model import LocalModel, Step
from automl_algorithms.linear.vectors import add_scaled, dot, shrink

_SWEEPS_A_ROUND = 6


def coordinate_step(model: LocalModel, target: float, sweeps: float) -> Step:
    """Sweep until the model's violation falls to `target`, or so many times."""
    descent = _Descent(model)
    is_solved = descent.sweep(target)
    for _ in range(int(sweeps) // _SWEEPS_A_ROUND):
        if is_solved or model.stop.is_late:
            break
        descent.extrapolate()
        is_solved = descent.sweep(target)
    return Step(descent.step(), None, is_solved)


class _Descent:
    """`weights` and `moves`, the change in the scores, keep a row for each sweep of a round."""

    def __init__(self, model: LocalModel) -> None:
        self.model = model
        design, curvature = model.design, model.curvature
        self.free = model.free[:, :-1]
        outputs, columns = np.nonzero(self.free)
        self.columns, self.ends = columns.copy(), np.cumsum(self.free.sum(axis=1))
        self.own = np.ascontiguousarray(curvature.own())
        self.coupling = np.zeros_like(self.own)
        if curvature.coupling is not None:
            self.coupling = curvature.coupling
        among_intercepts = -self.coupling @ self.coupling.T
        np.fill_diagonal(among_intercepts, self.own.sum(axis=1))
        values, vectors = np.linalg.eigh(among_intercepts)
        kept = values > 1e-10 * values[-1] + 1e-300
        self.whitening = vectors[:, kept] / np.sqrt(values[kept])
        crossed, squares = self._measure()
        self.links = crossed @ self.whitening
        self.curvatures = np.maximum(squares - (self.links**2).sum(axis=1), 1e-10 * squares + 1e-30)
        self.intercept_pull = model.gradient[:, -1] @ self.whitening
        self.start = model.coef[:, :-1][self.free]
        self.slopes = model.gradient[:, :-1][self.free] - self.links @ self.intercept_pull
        if design.is_sparse:
            self.slopes += design.offsets[columns] * model.gradient[outputs, -1]  # type: ignore[index]
        self.weights = np.empty((_SWEEPS_A_ROUND + 1, len(columns)))
        self.moves = np.zeros((_SWEEPS_A_ROUND + 1, *self.own.shape))
        self.weights[-1] = self.start

    def _measure(self) -> tuple[np.ndarray, np.ndarray]:
        """Each free weight's second derivatives: with the intercepts, and in itself."""
        crossed, squares = np.empty((len(self.columns), len(self.own))), np.empty(len(self.columns))
        for output, part in enumerate(map(slice, [0, *self.ends], self.ends)):
            rows = -self.coupling[output] * self.coupling
            rows[output] = self.own[output]
            _measure_columns(
                *self.model.design.by_column,
                self.columns[part],
                rows,
                output,
                crossed[part],
                squares[part],
            )
        return crossed, squares

    def sweep(self, target: float) -> bool:
        weights, moves = self.weights[-1], self.moves[-1]
        linked = (weights - self.start) @ self.links
        coupled, base = np.einsum("ki,ki->i", self.coupling, moves), np.empty(moves.shape[1])
        for sweep in range(_SWEEPS_A_ROUND):
            self.weights[sweep], self.moves[sweep] = weights, moves
            violation = _sweep_columns(
                *self.model.design.by_column,
                (self.columns, self.ends),
                (self.own, self.coupling, self.links),
                (self.start, self.slopes, self.curvatures, weights, linked, coupled, base),
                moves,
                *self.model.penalty,
            )
            if violation <= target:
                return True
        return False

    def extrapolate(self) -> None:
        changes = np.diff(self.weights, axis=0)
        products = changes @ changes.T
        products += np.eye(len(products)) * (1e-12 * products.trace() + 1e-200)
        mixture = np.linalg.solve(products, np.ones(len(products)))
        mixture /= mixture.sum()
        weights, moves = mixture @ self.weights[1:], np.tensordot(mixture, self.moves[1:], 1)
        if self._value(weights, moves) < self._value(self.weights[-1], self.moves[-1]):
            self.weights[-1], self.moves[-1] = weights, moves

    def _value(self, weights: np.ndarray, moves: np.ndarray) -> float:
        change, (l1, l2) = weights - self.start, self.model.penalty
        linked = change @ self.links
        curved = np.vdot(moves, self.model.curvature.times(moves)) - linked @ linked
        penalised = l1 * (np.abs(weights) - np.abs(self.start)).sum() + l2 / 2 * (change @ change)
        return float(self.slopes @ change + curved / 2 + penalised)

    def step(self) -> np.ndarray:
        step, change = np.zeros_like(self.model.coef), self.weights[-1] - self.start
        step[:, :-1][self.free] = change
        step[:, -1] = -self.whitening @ (self.intercept_pull + change @ self.links)
        if self.model.design.is_sparse:
            step[:, -1] += step[:, :-1] @ self.model.design.offsets
        return step


@kernel(fastmath=True)
def _measure_columns(
    entries: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    derivatives: np.ndarray,
    output: int,
    crossed: np.ndarray,
    squares: np.ndarray,
) -> None:
    for j in range(len(columns)):
        first, end = starts[columns[j]], starts[columns[j] + 1]
        cells, cell_rows, own = entries[first:end], rows[first:end], derivatives[output]
        square = 0.0
        for i in range(len(cells)):
            square += cells[i] * cells[i] * own[cell_rows[i] if len(rows) else np.uint32(i)]
        squares[j] = square
        for other in range(len(derivatives)):
            line, total = derivatives[other], 0.0
            if len(rows):
                for i in range(len(cells)):
                    total += cells[i] * line[cell_rows[i]]
            else:
                total = dot(cells, line)
            crossed[j, other] = total


@kernel(fastmath=True)
def _sweep_columns(
    entries: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    layout: tuple[np.ndarray, ...],
    matrices: tuple[np.ndarray, ...],
    vectors: tuple[np.ndarray, ...],
    moves: np.ndarray,
    l1: float,
    l2: float,
) -> float:
    """One sweep, an output at a time. Returns the length of the violations that it met."""
    columns, ends = layout
    owns, couplings, links = matrices
    start, slopes, curvatures, weights, linked, coupled, base = vectors
    violation, begin = 0.0, 0
    for output in range(len(ends)):
        own, coupling, move = owns[output], couplings[output], moves[output]
        for i in range(len(move)):
            coupled[i] -= coupling[i] * move[i]
            base[i] = coupling[i] * coupled[i]
        for j in range(begin, ends[output]):
            first, end = starts[columns[j]], starts[columns[j] + 1]
            cells, cell_rows = entries[first:end], rows[first:end]
            slope = slopes[j] + l2 * (weights[j] - start[j]) - dot(links[j], linked)
            if len(rows):
                for i in range(len(cells)):
                    row = cell_rows[i]
                    slope += cells[i] * (own[row] * move[row] - base[row])
            else:
                for i in range(len(cells)):
                    slope += cells[i] * (own[i] * move[i] - base[i])
            curvature = curvatures[j] + l2
            weight = shrink(weights[j] * curvature - slope, l1) / curvature
            change = weight - weights[j]
            if change == 0:
                continue
            weights[j] = weight
            violation += (change * curvature) * (change * curvature)
            add_scaled(linked, change, links[j])
            if len(rows):
                for i in range(len(cells)):
                    move[cell_rows[i]] += change * cells[i]
            else:
                add_scaled(move, change, cells)
        for i in range(len(move)):
            coupled[i] += coupling[i] * move[i]
        begin = ends[output]
    return np.sqrt(violation)
