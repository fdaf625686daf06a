"""What the saved models tell of themselves: loss by round, effects, and coefficients."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from automl_reports.axes import Axis, LevelAxis
from automl_reports.chart import Chart, Series, evenly_spaced, shortened

_LOSSES = {"train_loss": "training", "cost_history": "training cost", "valid_loss": "validation"}
_MAX_ROUNDS_DRAWN = 150
_MAX_COEFFICIENTS = 20
_MAX_CLASSES = 8
_MAX_PATHS = 8
Details = Mapping[str, Any]


def loss_charts(algorithm: str, details: Details) -> Iterator[Chart]:
    lines = []
    for key, name in _LOSSES.items():
        losses = _numbers(details.get(key))
        if losses.ndim == 1 and len(losses) > 1:
            rounds = evenly_spaced(len(losses), _MAX_ROUNDS_DRAWN)
            lines.append(Series("line", rounds + 1, losses[rounds], int(key == "valid_loss"), name))
    if lines:
        yield Chart(
            algorithm,
            Axis.around(
                "epoch" if "cost_history" in details else "round",
                np.hstack([line.x for line in lines]),
            ),
            Axis.around("loss", np.hstack([line.y for line in lines]), log=True),
            lines,
            small=True,
        )


def effect_charts(effects: Mapping[str, Details], classes: Sequence[str]) -> Iterator[Chart]:
    """Partial dependence, on one scale: curves for a number, and a row of dots for each level."""
    shown = slice(1, 2) if len(classes) == 2 else slice(_MAX_CLASSES)
    means = {column: np.array(effect["means"])[:, shown] for column, effect in effects.items()}
    label = "mean probability" if classes else "mean prediction"
    scale = Axis.around(label, [value for each in means.values() for value in each.flat])
    names = classes if len(classes) > 2 else [""]
    for column, effect in effects.items():
        values, curves = (
            effect["values"],
            list(enumerate(zip(names, means[column].T, strict=False))),
        )
        if isinstance(values[0], str):
            places = -np.arange(len(values))
            levels = LevelAxis("", 0.5 - len(values), 0.5, names=tuple(map(shortened, values)))
            dots = [Series("dots", x, places, colour, name) for colour, (name, x) in curves]
            yield Chart(column, scale, levels, dots, small=True)
        else:
            lines = [Series("line", values, y, colour, name) for colour, (name, y) in curves]
            yield Chart(column, Axis.around(shortened(column), values), scale, lines, small=True)


def _numbers(value: Any) -> np.ndarray:
    """A plugin's details may hold anything. What is not an array of numbers is not drawn."""
    try:
        return np.asarray(value, float)
    except (TypeError, ValueError):
        return np.array(np.nan)


@dataclass(frozen=True)
class Coefficients:
    algorithm: str
    #: One for regression and for two classes, and otherwise one a class.
    headings: Sequence[str]
    #: (name, a value per heading) of the intercept and of the largest coefficients.
    rows: Sequence[tuple[str, Sequence[float]]]
    count: int
    removed: Sequence[str]
    path: Chart | None


def coefficients(algorithm: str, details: Details, classes: Sequence[str]) -> Coefficients | None:
    coef = np.atleast_2d(_numbers(details.get("coef")))
    names = [str(name) for name in details.get("coef_names") or ()]
    headings = list(classes) if len(coef) > 1 else ["Coefficient"]
    if coef.shape != (len(headings), len(names)):
        return None
    largest = np.argsort(-np.abs(coef).max(axis=0), kind="stable")[:_MAX_COEFFICIENTS]
    rows = [(names[index], coef[:_MAX_CLASSES, index].tolist()) for index in largest]
    intercept = _numbers(details.get("intercept")).ravel()
    if len(intercept) == len(coef) and np.isfinite(intercept).all():
        rows.append(("(intercept)", intercept[:_MAX_CLASSES].tolist()))
    removed = [str(name) for name in details.get("removed_columns") or ()]
    path = _path_chart(details, details.get("path_names") or names)
    return Coefficients(algorithm, headings[:_MAX_CLASSES], rows, len(names), removed, path)


def _path_chart(details: Details, names: Sequence[str]) -> Chart | None:
    lambdas, path = _numbers(details.get("path_lambdas")), _numbers(details.get("coef_path"))
    if (
        lambdas.ndim != 1
        or path.ndim < 2
        or (len(path), path.shape[-1]) != (len(lambdas), len(names))
    ):
        return None
    path = path.reshape(len(lambdas), -1, len(names))
    strongest_class = np.abs(path).max(axis=0).argmax(axis=0)
    path = path[:, strongest_class, np.arange(len(names))]
    # Coefficients are in their columns' units, so only their shapes can share an axis.
    sizes = np.abs(path).max(axis=0)
    path = path / np.where(sizes > 0, sizes, 1)
    lasting = np.argsort(-np.abs(path).sum(axis=0), kind="stable")[:_MAX_PATHS]
    lines = [
        Series("line", lambdas, path[:, index], colour, names[index])
        for colour, index in enumerate(lasting)
    ]
    return Chart(
        "Path of the coefficients",
        Axis.around("reg_lambda", lambdas, log=True),
        Axis.around("share of its largest size", np.append(path[:, lasting], 0)),
        lines,
        f"How a growing penalty shrinks the {len(lines)} coefficients that resist it longest.",
    )
