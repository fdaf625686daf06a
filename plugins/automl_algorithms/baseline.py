"""The score to beat: the constant that minimises the loss, such as the mean or the class shares."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import automl
from automl_algorithms._common.registration import ALL_LOSSES


@dataclass(frozen=True)
class ConstantModel(automl.Model):
    """Gives every row one `prediction`: a value of shape (), or probabilities of (classes,)."""

    prediction: np.ndarray

    def predict(self, table: automl.Table, threads: int) -> np.ndarray:
        return np.full((table.n_rows, *self.prediction.shape), self.prediction)

    def to_onnx(self, graph: automl.OnnxGraph, features: automl.Tensor) -> automl.Tensor:
        rows = features.repeat_for_rows(self.prediction.ravel())
        return rows if self.prediction.ndim else rows.take(0)

    def explain(self, table: automl.Table, threads: int) -> automl.Explanation:
        base = self.prediction.reshape(-1)
        return automl.Explanation(np.zeros((table.n_rows, table.n_columns, len(base))), base)

    def state(self) -> automl.ModelState:
        return automl.ModelState({"prediction": self.prediction}, {})


def fit(
    train: automl.Fold, valid: automl.Fold | None, params: automl.Params, context: automl.FitContext
) -> ConstantModel:
    """Find the constant that minimises `train.objective`. The other arguments are not used."""
    if not train.n_classes:
        return ConstantModel(np.array(train.objective.best_constant(train.target, train.weights)))
    totals = np.bincount(train.target, train.weights, train.n_classes)
    return ConstantModel(totals / totals.sum())


@automl.hookimpl
def automl_algorithms() -> list[automl.Algorithm]:
    losses: tuple[Any, ...] = ALL_LOSSES
    return [
        automl.Algorithm(
            "baseline",
            fit,
            description="The training mean or quantile, or the class shares",
            restore=lambda state: ConstantModel(state.arrays["prediction"]),
            losses=losses,
            monotone_losses=losses,
            hints=automl.SearchHints(cost=automl.FitCost(1e-3, column_exponent=0)),
        )
    ]
