import numpy as np

import automl
from automl_algorithms.linear import automl_algorithms

ALGORITHMS = {algorithm.name: algorithm for algorithm in automl_algorithms()}
TASKS = ("regression", "binary", "multiclass")


def fold_of(features, target, task="regression", weights=None, columns=None, n_classes=None):
    table = automl.Table.from_array(features, columns)
    if task == "regression":
        return automl.Fold(table, np.asarray(target, float), task, weights=weights)
    n_classes = n_classes or (2 if task == "binary" else int(target.max()) + 1)
    return automl.Fold(table, np.asarray(target, np.int32), task, n_classes, weights)


def fit(name, train, valid=None, context=None, **params):
    algorithm = ALGORITHMS[name]
    return algorithm.fit(
        train, valid, {**algorithm.defaults, **params}, context or automl.FitContext()
    )


def make_target(standard, task, rng):
    scores = standard[:, :4] @ rng.normal(size=(4, 3)) + rng.normal(size=(len(standard), 3))
    if task == "regression":
        return 3 * scores[:, 0] + 7
    return (scores[:, 0] > 0.3).astype(int) if task == "binary" else scores.argmax(axis=1)


def make_data(task, rows=200, columns=8, seed=0):
    """Correlated columns in assorted units, four of which matter."""
    rng = np.random.default_rng(seed)
    standard = rng.normal(size=(rows, columns)) + 0.5 * rng.normal(size=(rows, 1))
    features = standard * rng.uniform(0.5, 20, columns) + rng.uniform(-30, 30, columns)
    return features, make_target(standard, task, rng)


def make_mixed_fold(task, rows=300, levels=5, seed=0):
    """Numbers and a category, both with missing cells."""
    features, target = make_data(task, rows, 5, seed)
    rng = np.random.default_rng(seed)
    features[:, 4] = rng.integers(levels, size=rows)
    features[rng.random(features.shape) < [0.1, 0, 0, 0, 0.1]] = np.nan
    columns = [automl.Column(name) for name in "abcd"]
    columns.append(automl.Column("kind", tuple(f"k{level}" for level in range(levels))))
    return fold_of(features, target, task, columns=tuple(columns))


def violation(model, train, reg_lambda, l1_ratio):
    """The largest breach of the optimality conditions, worked out in plain NumPy."""
    standard = model.preparation.dense(train.table)
    predictions = model.predict(train.table, 1)
    if train.task == "regression":
        errors = (predictions - train.target)[:, None]
    else:
        errors = (predictions - np.eye(train.n_classes)[train.target])[:, -len(model.coef) :]
    shares = np.ones(len(errors)) if train.weights is None else train.weights
    errors = errors * (shares / shares.sum())[:, None]
    weights, l1 = model.coef[:, :-1], reg_lambda * l1_ratio
    slopes = errors.T @ standard + reg_lambda * (1 - l1_ratio) * weights
    breach = np.where(weights == 0, np.abs(slopes) - l1, np.abs(slopes + l1 * np.sign(weights)))
    return max(breach.max(), np.abs(errors.sum(axis=0)).max())
