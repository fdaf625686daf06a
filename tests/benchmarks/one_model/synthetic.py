"""Made-up tables with the traits of real ones: skew, ties, gaps, many levels and much noise."""

import numpy as np
import pandas as pd
from scipy.special import ndtr
from scipy.stats import rankdata

_TASKS = ("binary", "regression", "binary", "multiclass", "binary", "regression")
_ROWS = (700, 1_500, 3_500, 7_000, 15_000)
#: Rows to score on, beyond those that are learnt from.
TEST_ROWS = 4_000


def synthetic_table(seed):
    """Features, target and task. Its last `TEST_ROWS` rows are for scoring."""
    random = np.random.default_rng([7, seed])
    task, n_rows = _TASKS[seed % len(_TASKS)], _ROWS[seed % len(_ROWS)] + TEST_ROWS
    n_columns = round(np.exp(random.uniform(np.log(6), np.log(60))))
    factors = random.normal(size=(n_rows, random.integers(2, 6)))
    category_share = random.choice([0, 0.15, 0.35, 0.7])
    columns = {}
    for number in range(n_columns):
        latent = _scaled(factors @ random.normal(size=factors.shape[1])) * random.uniform(0, 1.5)
        latent = _scaled(latent + random.normal(size=n_rows))
        make = _category if random.random() < category_share else _number
        columns[f"x{number}"] = make(latent, random)
    frame = pd.DataFrame(columns)
    mixture = random.dirichlet(np.full(len(_TERMS), 0.7))
    n_outputs = random.integers(3, 7) if task == "multiclass" else 1
    signal = np.column_stack([_signal(frame, mixture, random) for _ in range(n_outputs)])
    for name in frame.columns[random.random(n_columns) < random.choice([0, 0.2])]:
        frame[name] = frame[name].mask(random.random(n_rows) < random.uniform(0.02, 0.4))
    strength = np.exp(random.uniform(np.log(0.8), np.log(5)))
    if task == "regression":
        return frame, strength * signal[:, 0] + random.standard_t(6, n_rows), task
    scores = strength * signal + random.gumbel(size=signal.shape)
    if task == "multiclass":
        return frame, (scores + random.normal(size=n_outputs) / 2).argmax(axis=1), task
    scores = scores[:, 0] - random.gumbel(size=n_rows)
    return frame, (scores > np.quantile(scores, random.uniform(0.5, 0.93))).astype(int), task


def _scaled(values):
    return (values - values.mean()) / (values.std() or 1)


def _number(latent, random):
    return [
        latent.round(2),
        np.exp(latent * random.uniform(0.3, 1.3)).round(2),
        np.floor(ndtr(latent) * random.integers(2, 12)),
        np.expm1(np.maximum(latent - random.uniform(-0.5, 1), 0)).round(1),
        (100 * ndtr(latent)).round(),
    ][random.integers(5)]


def _category(latent, random):
    n_levels = random.choice([2, 3, 5, 8, 15, 40, 300], p=[0.25, 0.2, 0.2, 0.13, 0.1, 0.07, 0.05])
    bounds = np.cumsum(random.dirichlet(np.full(n_levels, 0.8)))[:-1]
    codes = random.permutation(n_levels)[np.searchsorted(bounds, ndtr(latent))]
    return pd.Categorical.from_codes(codes, [f"level {n}" for n in range(n_levels)])


def _values(column, random):
    """A category's are a random effect for each level."""
    if column.dtype == "category":
        return random.normal(size=len(column.cat.categories))[column.cat.codes]
    return column.to_numpy()


def _ranks(column, random):
    return rankdata(_values(column, random)) / len(column)


def _linear(columns, random):
    return np.tanh(_scaled(_values(columns[0], random)) / 3)


def _curve(columns, random):
    knots = random.integers(3, 9)
    heights = np.cumsum(random.normal(size=knots))
    return np.interp(_ranks(columns[0], random), np.linspace(0, 1, knots), heights)


def _rule(columns, random):
    conditions = [_ranks(c, random) > random.uniform(0.1, 0.7) for c in columns]
    return np.prod(conditions[: random.integers(1, 4)], axis=0).astype(float)


def _ratio(columns, random):
    first, second = (np.abs(_values(column, random)) for column in columns[:2])
    ratio = first / (second + 0.1 * second.mean()) if random.random() < 0.6 else first * second
    return _curve([pd.Series(ratio)], random)


def _ridge_function(columns, random):
    mixed = sum(random.normal() * _ranks(column, random) for column in columns)
    return np.sin(_scaled(mixed) * random.uniform(0.5, 2) + random.uniform(0, 6))


def _cross(columns, random):
    parts = [c.cat.codes if c.dtype == "category" else c > c.median() for c in columns[:2]]
    cells = pd.MultiIndex.from_arrays(parts).factorize()[0]
    return random.normal(size=cells.max() + 1)[cells]


_TERMS = (_linear, _linear, _curve, _rule, _ratio, _ridge_function, _cross)


def _signal(frame, mixture, random):
    """A few strong terms and many weak ones, on columns of unequal importance."""
    importance = random.dirichlet(np.full(frame.shape[1], 0.8))
    total = np.zeros(len(frame))
    for number in range(1, random.integers(8, 30)):
        names = random.choice(frame.columns, 4, replace=False, p=importance)
        term = _TERMS[random.choice(len(_TERMS), p=mixture)]
        total += _scaled(term([frame[name] for name in names], random)) / number**0.7
    return _scaled(total)
