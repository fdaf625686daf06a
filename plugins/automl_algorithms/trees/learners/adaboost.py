"""AdaBoost: SAMME for classes, and Drucker's AdaBoost.R2 for regression."""

import math
import time
from dataclasses import replace

import numpy as np

import automl
from automl_algorithms.trees.bagger import MOST_NATIVE_LEVELS, Bagger
from automl_algorithms.trees.booster import Booster, Recipe
from automl_algorithms.trees.dataset import Dataset
from automl_algorithms.trees.engine.prediction import IDENTITY, SOFTMAX
from automl_algorithms.trees.engine.traversal import Scoring, score_rows
from automl_algorithms.trees.features import Plan
from automl_algorithms.trees.model import TreeModel, weighted_median
from automl_algorithms.trees.native.team import Team
from automl_algorithms.trees.sources import n_blocks
from automl_algorithms.trees.stopping import fit_rounds, most_rounds
from automl_algorithms.trees.trees import Trees

_MOST_ROUNDS = 500
#: A flawless tree has unbounded say. It gets that of this error, and ends the fit.
_LEAST_ERROR = 1e-10
_LEAST_WEIGHT = 1e-20
#: The validation loss is costly, so it is measured each time that the rounds grow by this much.
_CHECK_GROWTH = 1.5
_CHECKS_OF_PATIENCE = 3
_MOST_CHECKED_ROWS = 4096


class _Stumps:
    """Weighted least-squares trees, which for two classes are also Gini trees."""

    def __init__(
        self, data: Dataset, max_depth: int, rounds: int, context: automl.FitContext
    ) -> None:
        self.weights = np.zeros(data.bins.stride, np.float32)
        self._booster = Booster(data, Recipe(1.0, max_depth), 0, rounds, context)
        objective = self._booster.objective
        objective.weighted, objective.weights, objective.repeats = True, self.weights, False
        self._is_binary = data.n_classes > 0

    def grow(self) -> tuple[Trees, np.ndarray]:
        """A tree, and what it predicts for every row."""
        self._booster.start_from(0.0)
        tree, means = (
            self._booster.run(self._booster.state.round + 1),
            self._booster.objective.scores[0],
        )
        if not self._is_binary:
            return tree, means
        return replace(tree, values=np.hstack([1 - tree.values, tree.values])), means > 0.5


class _ClassTrees:
    """Weighted Gini trees for more than two classes."""

    def __init__(self, data: Dataset, max_depth: int, context: automl.FitContext) -> None:
        bins, self._team = data.bins, Team(capacity=1)
        self._bagger = Bagger(data, max_depth, bins.n_features, replace(context, threads=1))
        self._bagger.state.weights = self.weights = np.zeros(bins.stride, np.float32)
        self._classes = np.zeros(bins.stride, np.float32)
        self._scoring = Scoring(
            columns=bins.columns, stride=bins.stride, n_rows=bins.valid_stop, scores=self._classes
        )

    def grow(self) -> tuple[Trees, np.ndarray]:
        tree = self._bagger.grow(1)
        winners = tree.values.argmax(axis=1).astype(np.float32)[:, None]
        self._scoring.forest, self._classes[:] = replace(tree, values=winners).native, 0
        self._team.run(score_rows, self._scoring, n_blocks(self._scoring.n_rows))
        return tree, self._classes


def _sharpest_loss(
    votes: np.ndarray, classes: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    """The log loss of softmax(sharpness * votes) at the best sharpness, and that sharpness.

    Labels are smoothed as Platt does, so that flawless votes do not ask for infinite sharpness.
    """
    votes = votes - votes.max(axis=0)
    doubt = 1 / (len(classes) + 2)
    wanted = (1 - doubt) * votes[classes, np.arange(len(classes))] + doubt * votes.mean(axis=0)
    sharpness = 2 / max(-votes.min(), 1e-9)
    for _ in range(8):
        powers = np.exp(sharpness * votes)
        sums, moments = powers.sum(axis=0), powers * votes
        mean = moments.sum(axis=0) / sums
        slope = weights @ (mean - wanted)
        curvature = weights @ ((moments * votes).sum(axis=0) / sums - mean * mean)
        loss, best = weights @ (np.log(sums) - sharpness * wanted), sharpness
        if slope * slope <= 1e-3 * loss * curvature:
            break
        sharpness = min(
            max(sharpness - slope / max(curvature, 1e-30), sharpness / 4), sharpness * 4
        )
    return float(loss), float(best)


class _Judge:
    """Scores the committee on validation rows, and remembers its best size."""

    def __init__(self, data: Dataset) -> None:
        step = -(-(data.valid_rows.stop - data.valid_rows.start) // _MOST_CHECKED_ROWS)
        self._rows = slice(data.valid_rows.start, data.valid_rows.stop, step)
        self._targets, weights = data.targets[self._rows], data.weights_of(data.valid_rows)[::step]
        self._weights, self._n_classes = weights / (weights.sum() or 1.0), data.n_classes
        self._predictions: list[np.ndarray] = []
        self._next_check, self._best_loss, self._misses = 1.0, math.inf, 0
        self.settled: dict[str, float] = {}

    def has_seen_enough(self, predictions: np.ndarray, says: list[float]) -> bool:
        self._predictions.append(predictions[self._rows].astype(np.float32))
        if len(says) >= self._next_check:
            self.check(says)
        return self._misses >= _CHECKS_OF_PATIENCE

    def check(self, says: list[float]) -> None:
        votes, settled = np.array(self._predictions), {"n_estimators": len(says)}
        if self._n_classes:
            n_rows, n_classes = votes.shape[1], max(self._n_classes, 2)
            cells = (votes.astype(np.intp) * n_rows + np.arange(n_rows)).ravel()
            totals = np.bincount(cells, np.repeat(says, n_rows), n_classes * n_rows)
            classes = self._targets.astype(np.intp)
            loss, settled["sharpness"] = _sharpest_loss(
                totals.reshape(-1, n_rows), classes, self._weights
            )
        else:
            loss = self._weights @ (weighted_median(votes.T, np.array(says)) - self._targets) ** 2
        self._misses = 0 if loss < 0.998 * self._best_loss else self._misses + 1
        if loss < self._best_loss:
            self._best_loss, self.settled = loss, settled
        self._next_check = max(len(says) * _CHECK_GROWTH, len(says) + 5)


def _mistakes(predictions: np.ndarray, targets: np.ndarray, n_classes: int) -> np.ndarray:
    """From 0 for a row that is right to 1 for the most wrong."""
    if n_classes:
        return (predictions != targets).astype(np.float32)
    errors = np.abs(predictions - targets)
    return errors / max(errors.max(), np.float32(1e-6))


def _learn(data: Dataset, params: automl.Params, context: automl.FitContext) -> TreeModel:
    rounds, depth, rows = (
        most_rounds(data, params, _MOST_ROUNDS),
        params["max_depth"] or 0,
        data.train_rows,
    )
    weak = (
        _ClassTrees(data, depth, context)
        if data.n_classes > 2
        else _Stumps(data, depth, rounds, context)
    )
    weights, targets, n_choices = weak.weights[rows], data.targets[rows], max(data.n_classes, 2)
    weights[:] = np.maximum(data.weights_of(rows) / data.weight_of(rows), _LEAST_WEIGHT)
    judge = _Judge(data) if data.has_valid and params["n_estimators"] is None else None
    trees, says, errors = [], [], []
    for _ in range(rounds):
        began = time.monotonic()
        tree, predictions = weak.grow()
        mistakes = _mistakes(predictions[rows], targets, data.n_classes)
        error = float((weights * mistakes).sum() / weights.sum())
        is_no_better_than_chance = error >= (1 - 1 / n_choices) * (1 - 1e-6)
        if is_no_better_than_chance and trees:
            break
        odds = (n_choices - 1) * (1 - error) / max(error, _LEAST_ERROR)
        say = _LEAST_ERROR if is_no_better_than_chance else params["learning_rate"] * math.log(odds)
        trees.append(tree)
        says.append(say)
        errors.append(error)
        if judge and judge.has_seen_enough(predictions, says):
            break
        if (
            is_no_better_than_chance
            or error <= _LEAST_ERROR
            or context.seconds_left < time.monotonic() - began
        ):
            break
        # Right rows shrink by exp(-say). After normalising, that equals growing the wrong ones.
        weights *= np.exp((mistakes - 1) * np.float32(min(say, 40.0)))
        np.maximum(weights / weights.sum(), np.float32(_LEAST_WEIGHT), out=weights)

    settled = {"n_estimators": len(trees)}
    if judge:
        judge.check(says)
        settled = judge.settled
    count = int(settled["n_estimators"])
    sharpness = params["sharpness"] or settled.get("sharpness", 1.0)
    return _committee(
        data,
        Trees.join(trees[:count]),
        np.array(says[:count]),
        np.array(errors[:count]),
        sharpness,
        settled,
    )


def _committee(
    data: Dataset,
    trees: Trees,
    says: np.ndarray,
    errors: np.ndarray,
    sharpness: float,
    settled: automl.Params,
) -> TreeModel:
    # SAMME's weight is twice the amount of say of two-class AdaBoost.
    history = {"amount_of_say": says / 2, "estimator_errors": errors}
    if not data.n_classes:
        trees = replace(trees.weighted(says), values=trees.values).into_outputs(
            np.arange(len(trees))
        )
        scores = np.zeros(len(trees), np.float32)
        return TreeModel(
            data.coder,
            trees,
            scores,
            IDENTITY,
            data.n_columns,
            data.offset,
            data.scale,
            says,
            history,
            settled,
        )
    winners = trees.values.argmax(axis=1)[:, None] == np.arange(trees.values.shape[1])
    trees = replace(trees, values=winners.astype(np.float32)).weighted(says * sharpness)
    scores = np.zeros(winners.shape[1], np.float32)
    return TreeModel(
        data.coder, trees, scores, SOFTMAX, data.n_columns, history=history, settled=settled
    )


def fit(
    train: automl.Fold, valid: automl.Fold | None, params: automl.Params, context: automl.FitContext
) -> TreeModel:
    plan = Plan.of(train.table, params["max_bin"], MOST_NATIVE_LEVELS)
    return fit_rounds(_learn, plan, train, valid, params, context)
