"""The score to beat: the training mean, or the class shares."""

from dataclasses import dataclass

import numpy as np

import automl


@dataclass(frozen=True)
class ConstantModel(automl.Model):
    prediction: np.ndarray

    def predict(self, table: automl.Table, threads: int) -> np.ndarray:
        return np.full((table.n_rows, *self.prediction.shape), self.prediction)

    def state(self) -> automl.ModelState:
        return automl.ModelState({"prediction": self.prediction}, {})


def fit(
    train: automl.Fold, valid: automl.Fold | None, params: automl.Params, context: automl.FitContext
) -> ConstantModel:
    if train.task == "regression":
        return ConstantModel(np.array(np.average(train.target, weights=train.weights)))
    totals = np.bincount(train.target, train.weights, train.n_classes)
    return ConstantModel(totals / totals.sum())


@automl.hookimpl
def automl_algorithms() -> list[automl.Algorithm]:
    return [
        automl.Algorithm(
            "baseline",
            fit,
            description="The training mean, or the class shares",
            restore=lambda state: ConstantModel(state.arrays["prediction"]),
        )
    ]
