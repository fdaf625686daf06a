"""automl's own search, on the same terms as the other frameworks."""

from typing import Any

import automl


def make(task: str, metric: str, seconds: float, threads: int, seed: int) -> Any:
    kind = automl.AutoRegressor if task == "regression" else automl.AutoClassifier
    return kind(time_budget=seconds, metric=metric, n_jobs=threads, random_state=seed)


def one_minute(task: str, metric: str, threads: int, seed: int) -> Any:
    return make(task, metric, 60, threads, seed)


def six_seconds(task: str, metric: str, threads: int, seed: int) -> Any:
    return make(task, metric, 6, threads, seed)
