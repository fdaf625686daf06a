"""The training rows, test rows and error that every system is judged by.

The peers import this in environments of their own, so it must not import automl.
"""

import time
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import train_test_split

RECORD = Path(__file__).with_name("peers.csv")
CORES = 2
TRIALS, FOLDS = 20, 5
BULK_ROWS = 20_000


@dataclass(frozen=True)
class HeldOut:
    """A table with a quarter of its rows kept back. Classes are numbered from 0."""

    task: str
    train: pd.DataFrame
    test: pd.DataFrame
    train_target: pd.Series
    test_target: pd.Series


def error_of(task, truth, predicted):
    """RMSE, 1 - AUC or log loss, of numbers or of class probabilities."""
    if task == "regression":
        return root_mean_squared_error(truth, predicted)
    if task == "binary":
        return 1 - roc_auc_score(truth, predicted[:, 1])
    return log_loss(truth, predicted, labels=range(predicted.shape[1]))


def plainly_named(frame):
    """LightGBM and XGBoost refuse some characters in column names."""
    return frame.set_axis([f"x{index}" for index in range(frame.shape[1])], axis=1)


def table_names(folder):
    return list(pd.read_csv(folder / "manifest.csv")["name"])


def hold_out(folder, name):
    about = pd.read_csv(folder / "manifest.csv", index_col="name").loc[name]
    frame = pd.read_parquet(folder / f"{name}.parquet")
    target = frame.pop(about["target"])
    has_classes = about["task"] != "regression"
    if has_classes:
        target = pd.Series(pd.factorize(target.astype(str), sort=True)[0], index=frame.index)
    parts = train_test_split(
        frame, target, test_size=0.25, random_state=0, stratify=target if has_classes else None
    )
    return HeldOut(about["task"], *(part.reset_index(drop=True) for part in parts))


def measure(fit, table):
    """Time and score `fit(table)`, which returns a function that predicts for a frame."""
    started = time.perf_counter()
    predict = fit(table)
    fit_seconds = time.perf_counter() - started
    error = error_of(table.task, table.test_target, predict(table.test))
    bulk = table.test.sample(BULK_ROWS, replace=True, random_state=0, ignore_index=True)
    started = time.perf_counter()
    predict(bulk)
    bulk_seconds = time.perf_counter() - started
    return {"error": error, "fit_seconds": fit_seconds, "bulk_seconds": bulk_seconds}
