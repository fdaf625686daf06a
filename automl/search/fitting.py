"""Calls into a plugin: watched, timed, and with the answers checked and in the user's units."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from automl._utils.plain import to_json
from automl.contract.algorithm import Algorithm, FitContext, Params
from automl.contract.extensions import Metric
from automl.contract.fold import Fold, Stopwatch
from automl.contract.model import Model
from automl.contract.objective import Link, TargetTransform
from automl.contract.table import Table
from automl.execution.context import InvalidOutputError, WorkerContext
from automl.models.decision import MOST_PROBABLE, DecisionGoal, DecisionRule, tune_rule
from automl.registry import Registry
from automl.splits.folds import Truth

#: A fit is asked to stop at this share of the time after which it is killed.
DEADLINE_SHARE = 0.9
#: A fit that stops for its deadline does so a little early.
USED_UP_SHARE = 0.7
_LINEAR_IN_THE_TARGET = ("coef", "coef_path", "term_coef", "term_coef_path", "intercept")
_FOR_ESTIMATORS = ("coef_sources", "coef_spreads")
_MAX_PATH_VALUES, _MIN_PATH_COLUMNS = 20_000, 20


@dataclass
class Fitter:
    """Fits one setting of one algorithm, and adds up what that costs."""

    worker: WorkerContext
    algorithm: Algorithm
    params: Params
    n_classes: int
    fit_timeout: float
    fit_seconds: float = 0.0
    predict_seconds: float = 0.0
    cut_short_at: float | None = None

    def fit(
        self,
        train: Fold,
        valid: Fold | None,
        seed: int,
        seconds: float = math.inf,
        extra: Params | None = None,
    ) -> Model:
        """Fit one model, with a deadline of at most `seconds`. `extra` overrides parameters."""
        params = {**self.algorithm.defaults, **self.params, **(extra or {})}
        seconds = min(seconds, DEADLINE_SHARE * self.fit_timeout)
        began, stopwatch = time.monotonic(), Stopwatch()
        context = FitContext(seed, self.worker.threads, began + seconds)
        what = f"fitting {self.algorithm.name} with {self.params}"
        caching = self.worker.cache_limit.fitting()
        with self.worker.watchdog(what, self.fit_timeout), caching, stopwatch.running():
            model = self.algorithm.fit(train, valid, params, context)
        self.fit_seconds += stopwatch.seconds
        if time.monotonic() - began > USED_UP_SHARE * seconds:
            self.cut_short_at = seconds
        if not isinstance(model, Model):
            raise InvalidOutputError(f"fit returned {type(model).__name__}, not an automl.Model.")
        return model

    def predict(self, model: Model, table: Table) -> np.ndarray:
        """Predict, add the time to `predict_seconds`, and validate the output."""
        with self.worker.watchdog(f"predicting with {self.algorithm.name}", self.fit_timeout):
            began = time.perf_counter()
            predictions = model.predict(table, self.worker.threads)
            self.predict_seconds += time.perf_counter() - began
        return checked_predictions(predictions, table.n_rows, self.n_classes)


class Scorer:
    """Scores predictions, in the user's units, under the decision rules that a search tunes."""

    def __init__(self, registry: Registry, metric: str, goal: DecisionGoal | None) -> None:
        self.metric, self._goal = registry.metrics.find(metric), goal
        self._tuned_for: Metric | None = None
        if goal and goal.metric:
            self._tuned_for = registry.metrics.find(goal.metric)
        #: Whether the score depends on a tuned rule.
        self.uses_rule = bool(goal and self.metric.count_score)

    def tune(self, truth: Truth, predictions: np.ndarray) -> DecisionRule:
        """Tune a decision rule on these rows. Without a goal, it is the most probable class."""
        if self._goal is None:
            return MOST_PROBABLE
        min_precision = self._goal.min_precision
        return tune_rule(truth.y, predictions, truth.weights, self._tuned_for, min_precision)

    def score(self, truth: Truth, predictions: np.ndarray, rule: DecisionRule) -> float:
        """The metric's score. A metric of chosen classes gets those that `rule` chooses."""
        return truth.score(self.metric, rule.as_scored(self.metric, predictions))

    def fold_scores(self, truths: Sequence[Truth], predictions: np.ndarray) -> list[float]:
        """Score each fold's part of `predictions` under a rule that was tuned without it."""
        folds = np.repeat(np.arange(len(truths)), [len(truth.y) for truth in truths])
        scored = predictions
        if self.uses_rule:
            whole, scored = Truth.joined(truths), predictions.copy()
            parts = folds if len(truths) > 1 else np.arange(len(folds)) % 2
            for part in range(max(len(truths), 2)):
                own = parts == part
                rule = self.tune(whole.take(~own), predictions[~own])
                scored[own] = rule.as_scored(self.metric, predictions[own])
        return [truth.score(self.metric, scored[folds == n]) for n, truth in enumerate(truths)]


def checked_predictions(predictions: object, n_rows: int, n_classes: int) -> np.ndarray:
    """A float64 copy of what `Model.predict` returned, if that keeps the contract."""
    try:
        values = np.array(predictions, np.float64)
    except (TypeError, ValueError) as error:
        raise InvalidOutputError(f"predict did not return numbers: {error}") from error
    expected = (n_rows, n_classes) if n_classes else (n_rows,)
    if values.shape != expected:
        raise InvalidOutputError(f"predict returned the shape {values.shape}, not {expected}.")
    if not np.isfinite(values).all():
        raise InvalidOutputError("predict returned NaN or infinite values.")
    if n_classes and (values.min() < 0 or np.abs(values @ np.ones(n_classes) - 1).max() > 1e-3):
        raise InvalidOutputError("predict returned probabilities below 0, or that do not sum to 1.")
    return values


def details_in_user_units(
    details: Mapping[str, Any], transform: TargetTransform, link: Link
) -> dict[str, Any]:
    """`Model.details` as JSON values, with the coefficients of the unscaled target."""
    kept = {name: value for name, value in details.items() if name not in _FOR_ESTIMATORS}
    return json.loads(to_json(rescaled(kept | _narrow_path(kept), transform, link)))


def _narrow_path(details: Mapping[str, Any]) -> dict[str, Any]:
    """On a wide table, the path of only the strongest coefficients, and their names."""
    path, names = np.asarray(details.get("coef_path", ())), details.get("coef_names", ())
    if path.size <= _MAX_PATH_VALUES or path.shape[-1] != len(names):
        return {}
    strengths = np.abs(details.get("standardised_coef", path[-1])).reshape(-1, len(names))
    count = max(_MAX_PATH_VALUES * len(names) // path.size, _MIN_PATH_COLUMNS)
    kept = np.sort(np.argsort(-strengths.max(axis=0), kind="stable")[:count])
    return {"coef_path": path[..., kept], "path_names": [names[index] for index in kept]}


def rescaled(details: Mapping[str, Any], transform: TargetTransform, link: Link) -> dict[str, Any]:
    """Undo a target transform's shift and scale in a model's coefficients.

    Under the log link they are for the logarithm of the mean, which a scale only shifts.
    """
    if link == "log":
        transform = TargetTransform(offset=math.log(transform.scale))
    present = [name for name in _LINEAR_IN_THE_TARGET if name in details]
    scaled = {name: np.multiply(details[name], transform.scale) for name in present}
    if "intercept" in scaled:
        scaled["intercept"] = scaled["intercept"] + transform.offset
    return {**details, **scaled}
