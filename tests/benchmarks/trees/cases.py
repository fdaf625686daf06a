"""The tables of the tree benchmarks, and how a fit is timed and scored."""

import time
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

import automl

SMALL = ["credit_g", "concrete", "segment", "abalone", "hpc_jobs", "spambase", "phoneme"]
LARGE = [
    "mammography",
    "hotel_rates",
    "letter",
    "california_housing",
    "adult",
    "diamonds",
    "flights",
]
#: The most that any one case's error may be, over the peer's. Means have tighter targets.
MAX_ERROR_RATIO = 1.1
MADE_UP = ["wide", "tall"]


class Case(NamedTuple):
    train: Any
    test: Any
    target: np.ndarray
    truth: np.ndarray
    n_classes: int

    def choose(self, classifier, regressor):
        return classifier if self.n_classes else regressor

    def ours(self, algorithm, **params):
        return self.choose(automl.Classifier, automl.Regressor)(algorithm, random_state=0, **params)

    def predict(self, model, rows):
        return model.predict_proba(rows) if self.n_classes else model.predict(rows)

    def error(self, model):
        return self.choose(log_loss, root_mean_squared_error)(
            self.truth, self.predict(model, self.test)
        )

    def converted(self, convert):
        return self._replace(train=convert(self.train), test=convert(self.test))

    @property
    def categorical(self):
        return (
            list(self.train.select_dtypes("category"))
            if isinstance(self.train, pd.DataFrame)
            else []
        )

    def with_codes(self):
        """For peers that take neither categories nor missing values."""
        names = self.categorical
        if not isinstance(self.train, pd.DataFrame):
            return self
        return self.converted(
            lambda rows: rows.assign(**{n: rows[n].cat.codes for n in names}).fillna(-1)
        )


def tall_rows(n_rows, n_columns, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n_rows, n_columns), np.float32)
    signal = x[:, 0] * x[:, 1] + np.cos(3 * x[:, 2]) + np.abs(x[:, 3]) * x[:, 4:14].sum(axis=1) / 2
    return x, (signal > rng.logistic(size=n_rows)).astype(np.int8)


def wide_rows(n_rows):
    rng = np.random.default_rng(0)
    x = rng.random((n_rows, 1500), np.float32) * (rng.random((n_rows, 1500), np.float32) < 0.05)
    return x, (x[:, :100] @ rng.normal(0, 3, 100) > rng.logistic(size=n_rows)).astype(np.int8)


def many_class_rows(n_rows, n_classes):
    """Each class is two overlapping clusters in 10 dimensions, mixed into 20 columns."""
    rng = np.random.default_rng(0)
    clusters = rng.integers(2 * n_classes, size=n_rows)
    latent = rng.normal(0, 1.5, (2 * n_classes, 10))[clusters] + rng.normal(size=(n_rows, 10))
    return np.hstack([latent, latent @ rng.normal(size=(10, 10))]).astype(np.float32), clusters // 2


def sparse_rows(n_rows, n_columns, per_row):
    """Like counts of words: a CSR matrix whose columns' frequencies follow a power law."""
    rng = np.random.default_rng(0)
    shares = 1 / (np.arange(n_columns) + 50)
    columns = rng.choice(n_columns, n_rows * per_row, p=shares / shares.sum())
    rows, values = np.repeat(np.arange(n_rows), per_row), rng.exponential(size=len(columns))
    x = sparse.csr_matrix((values, (rows, columns)), (n_rows, n_columns), np.float32)
    signal = x @ (rng.normal(0, 2, n_columns) * (rng.random(n_columns) < 0.1))
    return x, (signal - np.median(signal) > rng.logistic(size=n_rows)).astype(np.int8)


ARRAYS = {
    "wide": lambda: wide_rows(12_500),
    "tall": lambda: tall_rows(1_250_000, 30),
    "50_classes": lambda: many_class_rows(20_000, 50),
    "digits": lambda: load_digits(return_X_y=True),
    "words": lambda: sparse_rows(62_500, 20_000, 60),
}


def load_case(name, request, seed=7):
    """A real table is a DataFrame and a made-up one an array, unless the name ends otherwise."""
    name, _, form = name.partition("-")
    if name in ARRAYS:
        (features, target), task = ARRAYS[name](), "classification"
    else:
        features, target, task = request.getfixturevalue("real_table")(name)
        texts = features.select_dtypes(exclude="number")
        features = features.astype(dict.fromkeys(texts, "category"))
        features.columns = [f"x{index}" for index in range(features.shape[1])]
    is_regression = task == "regression"
    target = np.asarray(target, float) if is_regression else pd.factorize(target, sort=True)[0]
    parts = train_test_split(
        features,
        target,
        test_size=0.2,
        random_state=seed,
        stratify=None if is_regression else target,
    )
    case = Case(*parts, 0 if is_regression else target.max() + 1)
    return case.converted(
        {
            "": lambda rows: rows,
            "array": np.ascontiguousarray,
            "frame": pd.DataFrame,
            "sparse": sparse.csr_matrix,
        }[form]
    )


def best_seconds(work, budget=0.15):
    """The fastest of as many calls as start within the budget."""
    times = []
    while sum(times) < budget:
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def time_ours(benchmark, model, case):
    """The fastest of a few fits, after the kernels have loaded."""
    model.fit(case.train[:300], case.target[:300])
    rounds = 1 if case.train.size > 10**6 else 5
    benchmark.pedantic(model.fit, (case.train, case.target), rounds=rounds)
    return benchmark.stats.stats.min


def report(benchmark, found, **figures):
    benchmark.extra_info.update(figures)
    found.append(figures)
    print("\n" + benchmark.name, *(f"{name}={value:.4g}" for name, value in figures.items()))


def geometric_means(**limits):
    """A fixture that collects figures, and holds their geometric means within (low, high)."""

    @pytest.fixture(scope="module")
    def collect():
        found = []
        yield found
        means = {name: geometric_mean(f[name] for f in found) for name in limits if found}
        print(f"\ngeometric means of {len(found)} cases: {means}")
        assert all(limits[name][0] <= mean <= limits[name][1] for name, mean in means.items())

    return collect
