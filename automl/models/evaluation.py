"""Scores saved models on labelled rows, with intervals, by segment, and against each other."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from automl._utils.text import count_phrases, counted
from automl.contract.extensions import Metric
from automl.contract.model import Model
from automl.contract.table import MatrixCells, Table
from automl.errors import InputError
from automl.metrics import DEFAULT_METRICS
from automl.models.decision import MOST_PROBABLE, DecisionRule
from automl.models.drift import Drift, DriftMonitor, Reservoir, TrainingSummary
from automl.models.graph import OwnClasses
from automl.registry import Registry
from automl.tables.labelled import Segments, class_numbers, label_hashes, numbers_of, read_labelled
from automl.tables.options import TableOptions
from automl.tables.schema import Schema
from automl.tables.target import Target
from automl.tables.types.fields import InputCounts

_CLASS_METRICS = ("roc_auc", "log_loss", "accuracy", "balanced_accuracy", "f1")
_METRICS = {
    "regression": ("rmse", "mae", "r2"),
    "binary": (*_CLASS_METRICS, "average_precision"),
    "multiclass": _CLASS_METRICS,
}
#: These score two classes alike, whichever is the positive one.
_SYMMETRIC_METRICS = set(_CLASS_METRICS) - {"f1"}
#: Beyond this many predicted values, a uniform sample of the rows is scored.
_MAX_VALUES = 2**22
#: Independent rows or groups are pooled into this many blocks, whose scatter gives the noise.
_INFLUENCE_BLOCKS, _JACKKNIFE_BLOCKS = 1_000, 30
_MAX_SEGMENTS = 50
_IMPORTANCE_ROWS = 256


class Evaluation(dict[str, Any]):
    """How a model does on labelled rows: a dict of JSON values, whose keys are also attributes.

    Parameters
    ----------
    **entries
        The values, by key.

    Attributes
    ----------
    algorithm, metric : str
        The model's algorithm, and the metric that it was chosen by.
    rows : int
        The number of rows that have a label.
    metrics, baseline : dict of str to float
        By metric, the model's score and that of its training data's constant prediction. A metric
        that these rows do not define is left out.
    intervals : dict of str to [float, float]
        The 95% interval of each score.
    expected : dict or None
        The ``score`` that training promised for `metric`, with its ``low`` and ``high`` if known.
    segments : dict of str to list of dict
        For each column of ``by``, each segment's ``segment``, ``rows``, ``metrics``, ``intervals``
        and ``baseline``.
    drift : list of dict
        The ``column``, ``distance``, ``change`` and ``importance`` of each input that has drifted
        since training, the most important first.
    others : list of Evaluation
        The models of ``against``. Each has ``differences``: by metric, its score minus this
        model's as ``difference``, ``low`` and ``high``, and a ``verdict`` on it.
    notes : list of str
    """

    def __init__(self, **entries: Any) -> None:
        super().__init__(entries)

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class Candidate(NamedTuple):
    """One model with all that is needed to judge it."""

    algorithm: str
    model: Model
    rule: DecisionRule
    #: For each of the model's outputs, its class number. Empty if that is its position.
    class_order: Sequence[int]
    schema: Schema
    target: Target
    summary: TrainingSummary
    registry: Registry
    threads: int
    notes: Sequence[str]

    @property
    def classes(self) -> list[Any]:
        """By class number, so that the last of two is the positive one."""
        return [self.target.classes[place] for place in self._places]

    @property
    def _places(self) -> np.ndarray:
        return np.argsort(self.class_order or range(len(self.target.classes)))

    def predict(self, table: Table) -> np.ndarray:
        """Predict values or probabilities, reordering the classes by `class_order`."""
        outputs = self.model.predict(table, self.threads)
        return outputs[:, self._places] if self.class_order else outputs

    def decide(self, table: Table, predictions: np.ndarray) -> np.ndarray:
        """Each row's class number, given what `predict` returned. For regression, zeros."""
        if not self.target.classes:
            return np.zeros(len(predictions), np.int8)
        if (own := OwnClasses.of(self.model)) is None:
            return self.rule.decide(predictions)
        return np.argsort(self._places)[own.predict(table, self.threads)]


class _Estimate(NamedTuple):
    value: float
    #: Independent terms whose squares add up to its variance.
    terms: np.ndarray

    def interval(self) -> tuple[float, float]:
        if len(self.terms) < 2:
            return -math.inf, math.inf
        reach = float(stdtrit(len(self.terms) - 1, 0.975)) * math.hypot(*self.terms)
        return self.value - reach, self.value + reach


class _Rows(NamedTuple):
    truth: np.ndarray
    predictions: np.ndarray
    decisions: np.ndarray
    weights: np.ndarray
    #: Rows with the same unit are not independent.
    units: np.ndarray

    def take(self, rows: np.ndarray) -> _Rows:
        return _Rows(*(array[rows] for array in self))

    def score(self, metric: Metric) -> float:
        if not self.weights.any():
            return math.nan
        scored = MOST_PROBABLE.as_scored(metric, self.predictions, self.decisions)
        with np.errstate(all="ignore"):
            return float(metric.score(self.truth, scored, self.weights))

    def estimate(self, metric: Metric) -> _Estimate:
        if not math.isfinite(value := self.score(metric)):
            return _Estimate(math.nan, np.empty(0))
        count = _INFLUENCE_BLOCKS if metric.influence else _JACKKNIFE_BLOCKS
        blocks = np.unique(self.units, return_inverse=True)[1] % count
        count = int(blocks.max()) + 1
        if metric.influence:
            scored = MOST_PROBABLE.as_scored(metric, self.predictions, self.decisions)
            influences = np.asarray(metric.influence(self.truth, scored, self.weights), float)
            shares = self.weights / self.weights.sum()
            terms = np.bincount(blocks, shares * (influences - (shares * influences).sum()))
            return _Estimate(value, terms * math.sqrt(count / max(count - 1, 1)))
        without = np.array([self.take(blocks != n).score(metric) for n in range(count)])
        return _Estimate(value, (without.mean() - without) * math.sqrt((count - 1) / count))


def evaluate(
    candidates: Sequence[Candidate], X: Any, y: Any, by: Sequence[str], options: TableOptions
) -> Evaluation:
    """Evaluate the first model, and compare the others with it. See `Predictor.evaluate`."""
    first, *others = candidates
    for other in others:
        kinds = [(c.target.task, set(map(str, c.classes))) for c in (first, other)]
        if kinds[0] != kinds[1]:
            raise InputError("These models have other tasks or classes, so they do not compare.")
    runs = [_Run(each, first, X, y, by, options) for each in candidates]
    result = runs[0].describe()
    compared = [run.describe() | {"differences": run.differences(runs[0])} for run in runs[1:]]
    return Evaluation(**result, others=[Evaluation(**each) for each in compared])


class _Run:
    """One model's predictions. The `first` model names the target, the weights and the metric."""

    def __init__(
        self,
        model: Candidate,
        first: Candidate,
        X: Any,
        y: Any,
        by: Sequence[str],
        options: TableOptions,
    ) -> None:
        self._model, self._first, self._notes = model, first, list(model.notes)
        self._segments = list(map(Segments, by))
        profile = model.summary.profile
        self._monitor = DriftMonitor(profile, model.schema) if profile else None
        self._reservoir = Reservoir(_MAX_VALUES // max(len(model.target.classes), 2))
        self._read(X, y, by, options)
        if not (arrays := self._reservoir.arrays()):
            raise InputError(f"No row has a value for the target {first.target.name!r}.")
        self._rows, self._keys = _Rows(*arrays[:5]), arrays[5:]
        if (kept := len(self._rows.truth)) < self._reservoir.n_seen:
            self._notes.append(f"The scores are of a uniform sample of {kept:,} rows.")

    def _read(self, X: Any, y: Any, by: Sequence[str], options: TableOptions) -> None:
        model, name = self._model, self._first.target.name
        weight, group = self._first.summary.weight or "", self._first.summary.group or ""
        optional, counts, n_blank = list(filter(None, [weight, group])), InputCounts(), 0
        for batch in read_labelled(X, y, model.schema, self._first.target, options, by, optional):
            columns, conventions = batch.columns, batch.conventions
            table = model.schema.apply(batch.features, counts)
            with batch.locating_errors:
                if model.target.classes:
                    truth = class_numbers(name, columns[name], model.classes)
                else:
                    truth = numbers_of(name, columns[name], conventions)
                weights = np.ones(len(truth))
                if weight in columns:
                    weights = numbers_of(weight, columns[weight], conventions)
                keys = [each.keys(columns[each.name], conventions) for each in self._segments]
            rows = np.flatnonzero(truth >= 0 if model.target.classes else np.isfinite(truth))
            if not (np.isfinite(weights) & (weights >= 0))[rows].all():
                raise InputError(f"Each weight in {weight!r} must be a number, 0 or more.")
            n_blank, start = n_blank + len(truth) - len(rows), self._reservoir.n_seen
            if self._monitor:
                self._monitor.add(table)
            if len(rows := rows[chosen := self._reservoir.choose(len(rows))]):
                units = label_hashes(columns[group])[rows] if group in columns else start + chosen
                table = table if len(rows) == len(truth) else table.take(rows)
                decisions = model.decide(table, predictions := model.predict(table))
                scored = _Rows(truth[rows], predictions, decisions, weights[rows], units)
                self._reservoir.add(*scored, *(each[rows] for each in keys))
        counts.check()
        self._notes += [f"{phrase}." for phrase in count_phrases(counts, "unseen")]
        if n_blank:
            self._notes.append(f"Left out {counted(n_blank, 'row')} with no target.")
        if weight:
            self._notes.append(
                f"Rows are weighted by {weight!r}."
                if weight in columns
                else f"Training was weighted by {weight!r}, which these rows lack."
            )

    @cached_property
    def _metrics(self) -> dict[str, Metric]:
        task, metrics = self._model.target.task, self._first.registry.metrics
        chosen = [
            each.summary.metric or DEFAULT_METRICS[task] for each in (self._first, self._model)
        ]
        found = {}
        for name in dict.fromkeys([*chosen, *_METRICS[task]]):
            try:
                found[name] = metrics.find(name)
            except InputError:
                self._notes.append(f"The metric {name!r} is not installed. Name its --plugin.")
        return found

    def _estimates(self, rows: _Rows) -> dict[str, _Estimate]:
        found = {name: rows.estimate(m) for name, m in self._metrics.items()}
        return {name: each for name, each in found.items() if math.isfinite(each.value)}

    @cached_property
    def _overall(self) -> dict[str, _Estimate]:
        return self._estimates(self._rows)

    def _scores(self, rows: _Rows, estimates: Mapping[str, _Estimate]) -> dict[str, Any]:
        baseline = {}
        if constant := self._model.summary.baseline:
            same = np.broadcast_to(np.squeeze(constant), rows.predictions.shape)
            for name in estimates:
                decisions = np.full(len(same), _best_class(metric := self._metrics[name], constant))
                baseline[name] = rows._replace(predictions=same, decisions=decisions).score(metric)
        return {
            "rows": len(rows.truth),
            "metrics": {name: each.value for name, each in estimates.items()},
            "intervals": {
                n: _clipped(e.interval(), self._metrics[n]) for n, e in estimates.items()
            },
            "baseline": {name: value for name, value in baseline.items() if math.isfinite(value)},
        }

    def describe(self) -> dict[str, Any]:
        model = self._model
        expected = model.summary.scores.get(model.algorithm)
        scores = self._scores(self._rows, self._overall)
        if undefined := [name for name in self._metrics if name not in self._overall]:
            self._notes.append(f"These rows do not define {', '.join(undefined)}.")
        if self._monitor is None:
            self._notes.append("The model has no profile of its training rows to find drift by.")
        return {
            "algorithm": model.algorithm,
            "metric": model.summary.metric or DEFAULT_METRICS[model.target.task],
            **scores,
            "rows": self._reservoir.n_seen,
            "expected": expected and dict(zip(("score", "low", "high"), expected, strict=True)),
            "segments": {
                each.name: list(self._by_segment(each, keys))
                for each, keys in zip(self._segments, self._keys, strict=True)
            },
            "drift": self._drift(),
            "notes": self._notes,
        }

    def _by_segment(self, segments: Segments, keys: np.ndarray) -> Iterator[dict[str, Any]]:
        names, codes = segments.assign(keys)
        sizes = np.bincount(codes, minlength=len(names))
        if np.count_nonzero(sizes) > _MAX_SEGMENTS:
            is_large = np.isin(codes, np.argsort(-sizes, kind="stable")[: _MAX_SEGMENTS - 1])
            names, codes = [*names, "(all others)"], np.where(is_large, codes, len(names))
        for code in np.unique(codes).tolist():
            rows = self._rows.take(np.flatnonzero(codes == code))
            yield {"segment": names[code], **self._scores(rows, self._estimates(rows))}

    def _drift(self) -> list[dict[str, Any]]:
        found = self._monitor.drift() if self._monitor else []
        described = [
            {
                "column": d.column,
                "distance": d.distance,
                "change": d.change,
                "importance": self._importance(d),
            }
            for d in found
        ]
        return sorted(described, key=lambda each: (-each["importance"], -each["distance"]))

    def _importance(self, drift: Drift) -> float:
        """The mean change of a prediction between two training values of the column.

        Shuffling the new values would miss a column that has left the range that the model knows.
        """
        profile, monitor = self._model.summary.profile, self._monitor
        assert profile and monitor and monitor.first_rows
        rows, column = (
            monitor.first_rows.take(slice(_IMPORTANCE_ROWS)),
            profile.columns[drift.feature],
        )
        if not column.edges:
            return 0.0
        random, predictions = np.random.default_rng(0), []
        for _ in range(2):
            values = np.array(rows.dense(), np.float64)
            values[:, drift.feature] = column.draw(random.random(len(values)))
            predictions.append(self._model.predict(replace(rows, cells=MatrixCells(values))))
        return float(np.abs(predictions[0] - predictions[1]).mean())

    def differences(self, first: _Run) -> dict[str, Any]:
        """Paired by row, so the noise that both models share cancels."""
        is_flipped = str(self._model.classes[-1:]) != str(first._model.classes[-1:])
        found = {}
        for name, theirs in first._overall.items():
            is_lopsided = self._model.target.task == "binary" and name not in _SYMMETRIC_METRICS
            if (ours := self._overall.get(name)) is None or (is_flipped and is_lopsided):
                continue
            difference = _Estimate(ours.value - theirs.value, ours.terms - theirs.terms)
            low, high = difference.interval()
            verdict = "undecided"
            if low > 0 or high < 0:
                verdict = "better" if (low > 0) == self._metrics[name].higher_is_better else "worse"
            elif low == high:
                verdict = "the same"
            low, high = _finite_or_none([low, high])
            found[name] = {
                "difference": difference.value,
                "low": low,
                "high": high,
                "verdict": verdict,
            }
        return found


def _best_class(metric: Metric, shares: Sequence[float]) -> int:
    """The class that scores best when given to every row, if the classes have these shares."""
    if not metric.count_score:
        return 0
    actual = np.asarray(shares, np.float64)
    scores = metric.count_score(np.diag(actual), actual[None], np.eye(len(actual)) * actual.sum())
    return int(np.argmin(metric.error(scores)))


def _clipped(interval: tuple[float, float], metric: Metric) -> list[Any]:
    worst = metric.worst
    if worst is None:
        worst = -math.inf if metric.higher_is_better else math.inf
    low, high = sorted([worst, metric.perfect])
    return _finite_or_none([min(max(end, low), high) for end in interval])


def _finite_or_none(values: Sequence[float]) -> list[Any]:
    return [value if math.isfinite(value) else None for value in values]
