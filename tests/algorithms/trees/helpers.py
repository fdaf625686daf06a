import numpy as np

import automl
from automl_algorithms.trees import automl_algorithms

ALGORITHMS = {algorithm.name: algorithm for algorithm in automl_algorithms()}
BOOSTERS = ("xgb_style", "gbm", "cat_style")
TASKS = ("regression", "binary", "multiclass")


def as_table(features, levels=None):
    """`levels` maps the position of each categorical column to its number of levels."""
    features = np.asarray(features, float).reshape(len(features), -1)
    columns = tuple(
        automl.Column(f"x{index}", tuple(map(str, range((levels or {}).get(index, 0)))))
        for index in range(features.shape[1])
    )
    return automl.Table.from_array(features, columns)


def as_fold(table, target, weights=None):
    """Integer targets are classes."""
    table = table if isinstance(table, automl.Table) else as_table(table)
    target, weights = np.asarray(target), None if weights is None else np.asarray(weights, float)
    if target.dtype.kind == "f":
        return automl.Fold(table, target, "regression", 0, weights)
    n_classes = max(2, int(target.max()) + 1)
    return automl.Fold(
        table, target.astype(np.int32), TASKS[min(n_classes - 1, 2)], n_classes, weights
    )


def fit(name, train, valid=None, context=None, **params):
    algorithm = ALGORITHMS[name]
    return algorithm.fit(train, valid, algorithm.defaults | params, context or automl.FitContext())


def target_from(signal, task, rng):
    noisy = signal + 0.3 * rng.normal(size=len(signal))
    return (
        noisy
        if task == "regression"
        else np.digitize(noisy, [0] if task == "binary" else [-0.7, 0.7])
    )


def mixed_fold(task, n_rows, seed=0):
    """Continuous, narrow, mostly zero, missing and categorical columns, with signal in each."""
    rng = np.random.default_rng(seed)
    features = np.hstack(
        [
            rng.normal(size=(n_rows, 6)),
            rng.integers(0, [3, 5, 4, 6, 40], (n_rows, 5)),
            rng.integers(1, 9, (n_rows, 20)) * (rng.random((n_rows, 20)) < 0.04),
        ]
    )
    signal = features[:, 0] * features[:, 1] + features[:, 6] - 1 + np.sin(features[:, 10] * 5)
    features[rng.random(n_rows) < 0.1, 2] = np.nan
    signal += np.isnan(features[:, 2]) + (features[:, 11] > 0)
    return as_fold(as_table(features, {9: 6, 10: 40}), target_from(signal, task, rng))


def loss(model, fold):
    predictions = model.predict(fold.table, 1)
    if fold.task == "regression":
        return np.mean((predictions - fold.target) ** 2)
    return -np.log(predictions[np.arange(len(predictions)), fold.target]).mean()
