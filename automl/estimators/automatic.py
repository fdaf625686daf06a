"""`AutoClassifier` and `AutoRegressor`: the whole search, as a scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from automl.errors import InputError
from automl.estimators.base import Classifying, Estimator, Regressing
from automl.estimators.inputs import as_features, as_groups, as_seed, as_target, as_weights
from automl.models.blend import Blend
from automl.registry import load_registry
from automl.running.settings import Settings
from automl.tables.problem import Problem
from automl.tables.schema import Schema
from automl.tables.target import Target


class _Search(Estimator):
    def __init__(
        self,
        *,
        time_budget: float | None = None,
        algorithms: Sequence[str] | None = None,
        trials: int | None = None,
        folds: int = 5,
        metric: str | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.time_budget = time_budget
        self.algorithms = algorithms
        self.trials = trials
        self.folds = folds
        self.metric = metric
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search, and keep the best model. Rows with one value of `groups` share a fold."""
        from automl.running.in_process import search_in_process

        settings = Settings(
            algorithms=self.algorithms,
            trials=self.trials,
            time_budget=self.time_budget,
            folds=self.folds,
            metric=self.metric,
            seed=as_seed(self.random_state),
            jobs=self.n_jobs,
        )
        problem = self._problem(as_features(X), y, sample_weight, groups)
        outcome = search_in_process(problem, settings)
        blend = outcome.blends[outcome.winner]
        self._keep(problem, blend.unpack(load_registry().algorithms, trust=True), y)
        self._blends = dict(outcome.blends)
        self.best_algorithm_, self.best_params_ = outcome.winner, dict(blend.params)
        self.records_ = outcome.records
        return self

    def _problem(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Problem:
        n_rows = X.shape[0]
        if n_rows == 1:
            raise InputError("Cannot cross-validate on 1 sample.")
        target, encoded = self._encode(y, n_rows)
        schema = Schema.infer_all(X)
        weights, codes = as_weights(sample_weight, n_rows), as_groups(groups, n_rows)
        return Problem(schema.apply(X), encoded, schema, target, weights, codes)

    def _encode(self, y: Any, n_rows: int) -> tuple[Target, np.ndarray]:
        return as_target(y, n_rows, classify=isinstance(self, Classifying))

    def _blends_and_winner(self) -> tuple[Mapping[str, Blend], str]:
        return self._blends, self.best_algorithm_


class AutoClassifier(Classifying, _Search):
    """Tunes every algorithm by cross-validation, and predicts classes with the best."""


class AutoRegressor(Regressing, _Search):
    """Tunes every algorithm by cross-validation, and predicts amounts with the best."""
