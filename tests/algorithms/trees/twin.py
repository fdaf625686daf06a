"""Second-order boosting in plain float64 NumPy, straight from the formulas."""

from dataclasses import dataclass
from itertools import count

import numpy as np
from scipy.special import expit, softmax

from automl_algorithms.trees.binning import derived as steps
from automl_algorithms.trees.binning.mapper import PRODUCT, RATIO, SUM, UNCROSSED


@dataclass
class Twin:
    features: np.ndarray
    categorical: tuple[int, ...] = ()
    learning_rate: float = 0.1
    max_depth: int = 6
    max_leaves: int = 0
    reg_lambda: float = 1.0
    reg_alpha: float = 0.0
    gamma: float = 0.0
    min_child_weight: float = 1.0

    def shrunk(self, gradient):
        return np.sign(gradient) * np.maximum(np.abs(gradient) - self.reg_alpha, 0)

    def similarity(self, gradients, hessians):
        return self.shrunk(gradients) ** 2 / (hessians + self.reg_lambda + 1e-300)

    def left_sides(self, rows, gradients, hessians):
        """A row of the result marks the left side of one split."""
        sides = []
        for index, column in enumerate(self.features[rows].T):
            if index in self.categorical:
                levels = np.unique(column, return_inverse=True)[1]
                column = (np.bincount(levels, gradients) / np.bincount(levels, hessians))[levels]
            below = column <= np.unique(column)[:, None]
            sides += [below, below | np.isnan(column)]
        return np.vstack(sides)

    def gains(self, sides, gradients, hessians):
        left, right = [(side @ gradients, side @ hessians) for side in (sides, ~sides)]
        parent = self.similarity(gradients.sum(), hessians.sum())
        is_heavy = np.minimum(left[1], right[1]) >= max(self.min_child_weight, 1e-12)
        return np.where(is_heavy, self.similarity(*left) + self.similarity(*right) - parent, 0)

    def leaves(self, gradients, hessians):
        order, waiting, finished = count(), [], []

        def offer(rows, depth):
            sides = self.left_sides(rows, gradients[rows], hessians[rows])
            gains = self.gains(sides, gradients[rows], hessians[rows])
            if depth < self.max_depth and gains.max() > self.gamma + 1e-9:
                waiting.append((gains.max(), next(order), depth, rows, sides[gains.argmax()]))
            else:
                finished.append(rows)

        offer(np.arange(len(gradients)), 0)
        while waiting and len(waiting) + len(finished) != self.max_leaves:
            waiting.sort()
            *_, depth, rows, left = waiting.pop()
            offer(rows[left], depth + 1)
            offer(rows[~left], depth + 1)
        return finished + [node[3] for node in waiting]

    def symmetric_leaves(self, gradients, hessians):
        nodes = [np.arange(len(gradients))]
        sides = self.left_sides(nodes[0], gradients, hessians)
        for _ in range(self.max_depth):
            gains = [self.gains(sides[:, rows], gradients[rows], hessians[rows]) for rows in nodes]
            left = sides[np.maximum(gains, 0).sum(axis=0).argmax()]
            nodes = [
                part
                for rows in nodes
                for part in (rows[left[rows]], rows[~left[rows]])
                if len(part)
            ]
        return nodes

    def boost(self, fold, rounds, symmetric=False):
        """What the model predicts for its own training rows."""
        weights = np.ones(len(fold.target)) if fold.weights is None else fold.weights
        truth = np.eye(fold.n_classes)[fold.target] if fold.n_classes else fold.target[:, None]
        start, curvature = np.average(truth, axis=0, weights=weights), 1
        if fold.task == "regression":
            link = np.asarray
        elif fold.task == "binary":
            truth, start, link = truth[:, 1:], np.log(start[1:] / start[0]), expit
        else:
            start, curvature, link = np.log(start), 2, lambda scores: softmax(scores, axis=1)
        scores = np.tile(start, (len(truth), 1))
        for _ in range(rounds):
            means = link(scores).copy()
            for output, mean in enumerate(means.T):
                gradients = weights * (mean - truth[:, output])
                hessians = weights * (curvature * mean * (1 - mean) if fold.n_classes else 1)
                for rows in (self.symmetric_leaves if symmetric else self.leaves)(
                    gradients, hessians
                ):
                    leaf = -self.shrunk(gradients[rows].sum()) / (
                        hessians[rows].sum() + self.reg_lambda
                    )
                    scores[rows, output] += self.learning_rate * leaf
        means = link(scores)
        return np.hstack([1 - means, means]) if fold.task == "binary" else means.squeeze()


def extended(derived, rows):
    """A matrix with its derived columns. Keys are worked out in integers."""
    columns, n_keys = list(rows.T), int(steps.N_KEYS)
    for source, operation, other, factor in derived.steps if derived else ():
        a = columns[source]
        with np.errstate(all="ignore"):
            if operation == steps.LOOK_UP:
                table = dict(zip(*(part.tolist() for part in derived.tables[other]), strict=True))
                values = np.array([table.get(key, factor) for key in a.tolist()])
            elif operation == steps.ROUND:
                limit = steps.MAX_ROUNDED
                rounded = np.nan_to_num(np.rint(a * factor).clip(-limit, limit), nan=limit + 1)
                values = rounded.astype(np.int64) * int(steps.ROUND_MULTIPLIER) % n_keys
            elif operation == steps.JOIN:
                values = (a * int(steps.JOIN_MULTIPLIER) + columns[other]) % n_keys
            else:
                b = columns[other]
                values = {SUM: a + factor * b, PRODUCT: a * b, RATIO: a / b}[operation]
        columns.append(values)
    return np.column_stack(columns)


def inputs(derived, formula):
    """The set of the table's own columns behind a formula."""
    is_unary = formula.operation in (UNCROSSED, steps.ROUND, steps.LOOK_UP)
    found = set()
    for column in [formula.source, formula.other][: 2 - is_unary]:
        is_own = not derived or column < derived.n_inputs
        found |= {column} if is_own else inputs(derived, derived.steps[column - derived.n_inputs])
    return found
