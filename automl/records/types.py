"""The records of a run. Statistics, reports and the gate read nothing else."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from automl._utils import compression
from automl._utils.plain import plain
from automl.contract.extensions import Metric, score_to_error
from automl.contract.fold import Task
from automl.contract.objective import TargetTransform
from automl.models.decision import MOST_PROBABLE, DecisionRule
from automl.models.graph import ModelGraph
from automl.records import probabilities
from automl.records.artifacts import Artifacts
from automl.splits import ALL_ROWS as ALL_ROWS
from automl.tables.options import Note

#: The name under which the ensemble of all algorithms' trials competes.
ENSEMBLE = "ensemble"
#: The algorithm that is on every leaderboard.
BASELINE = "baseline"
#: Larger predictions are mapped as they are, because an ensemble reads many trials' at once.
_MAX_COMPRESSED_BYTES = 2**23
#: Selecting an ensemble samples the rows from here on, which errs far more than the rounding.
_MIN_ROUNDED_ROWS = 20_000

Status = Literal[
    "ok",
    "pruned",  # behind the earlier trials after some folds
    "unfinished",  # the time budget ended first
    "bad_setting",  # the algorithm raised BadSettingError
    "error",  # it raised anything else
    "invalid",  # its predictions were not finite, or had the wrong shape
    "timeout",
    "crash",
    "memory",
]
FAILURES: frozenset[Status] = frozenset({"error", "invalid", "timeout", "crash", "memory"})


@plain
class WeightedTrial(NamedTuple):
    """A trial of the same outer split, as part of a model."""

    algorithm: str
    number: int
    weight: float


@plain
@dataclass(frozen=True)
class TrialRecord:
    """One setting of one algorithm, cross-validated inside one outer split.

    Trial 0 is the default setting. Scores are in the metric's own units.
    """

    dataset: str
    algorithm: str
    split: int
    number: int
    status: Status
    #: The parameters that override the algorithm's defaults.
    params: Mapping[str, Any] = field(default_factory=dict)
    #: What the search drew, by name: [value, Optuna distribution as JSON].
    suggested: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    fold_scores: Sequence[float] = ()
    #: The score of the averaged inner models on the test rows. The search never sees it.
    outer_score: float | None = None
    #: The inner fits, with the preparation that they need.
    fit_seconds: float = 0.0
    #: The inner models on the test rows.
    predict_seconds: float = 0.0
    #: All that the trial took in its worker.
    elapsed_seconds: float = 0.0
    #: What the inner models together need to predict one row of many.
    row_seconds: float = 0.0
    #: The seconds that each fit was allowed, if one of them used them up.
    cut_short_at: float | None = None
    threads: int = 1
    message: str = ""
    traceback: str = ""
    #: The number of the trial whose setting this one fits more thoroughly, or on more rows.
    refines: int | None = None
    #: The name of the artifact that holds a finished trial's predictions.
    predictions: str = ""
    #: Tuned on all its out-of-fold rows. `outer_score` uses it, and each of `fold_scores` uses one
    #: that was tuned on the other folds.
    rule: DecisionRule = MOST_PROBABLE
    #: Where those differ from `fold_scores`: each fold's score under a rule tuned on itself. They
    #: are known as soon as the fold is, so pruning and the sampler use them.
    pruning_scores: Sequence[float] = field(default_factory=list)
    #: Its position in `SearchHints.portfolio`, if its setting is from there.
    portfolio_entry: int | None = None
    #: The share of the training rows that it learnt from, if that is more than the first sample.
    row_share: float | None = None
    #: On all rows: the mean of its folds' `Model.settled_params`.
    settled_params: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_prunable(self) -> bool:
        """A portfolio's setting is there for the ensemble, and a larger sample has no rival."""
        return self.portfolio_entry is None and self.row_share is None

    @property
    def is_sampled(self) -> bool:
        """Whether its setting is the default or the sampler's. Only a budget makes others."""
        return self.refines is None and self.portfolio_entry is None

    @property
    def inner_score(self) -> float:
        """The mean score of the inner folds. NaN for an estimator, which has none."""
        return sum(self.fold_scores) / len(self.fold_scores) if self.fold_scores else math.nan

    @property
    def standard_error(self) -> float:
        """The standard error of `inner_score` over its folds, or 0 for one fold."""
        if (count := len(self.fold_scores)) < 2:
            return 0.0
        mean = self.inner_score
        return math.hypot(*(score - mean for score in self.fold_scores)) / math.sqrt(
            count * (count - 1)
        )

    @property
    def parts(self) -> Sequence[WeightedTrial]:
        """The trials whose fitted models make this one's model."""
        return [WeightedTrial(self.algorithm, self.number, 1.0)]

    @property
    def graph_fields(self) -> dict[str, Any]:
        """What it sets on the `ModelGraph` that joins its `parts`."""
        return {"params": self.params, "rule": self.rule}


@plain
@dataclass(frozen=True)
class EnsembleRecord(TrialRecord):
    """The ensemble of one outer split, which competes as a study of one trial does.

    Under an algorithm's name it is the ensemble of that algorithm's trials alone.
    `params` repeats `members` and `temperature` as JSON values, for users and report writers.
    """

    members: Sequence[WeightedTrial] = ()
    temperature: float = 1.0
    #: On all rows: its inner score with each row left out of its selection.
    cross_fitted_score: float | None = None

    def __post_init__(self) -> None:
        if self.members:
            shown = {"members": list(map(list, self.members)), "temperature": self.temperature}
            object.__setattr__(self, "params", shown)

    @property
    def parts(self) -> Sequence[WeightedTrial]:
        """The weighted trials whose models make up this one's."""
        return self.members

    @property
    def graph_fields(self) -> dict[str, Any]:
        """The fields that it sets on its `ModelGraph`, including the temperature."""
        return super().graph_fields | {"temperature": self.temperature}


@plain
@dataclass(frozen=True)
class TrialOutcome:
    """What a job returns: a record and, from a finished trial on all rows, its model."""

    record: TrialRecord
    model: ModelGraph | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    #: The share of `record.fit_seconds` that each inner fold took, in seconds.
    fold_seconds: Sequence[float] = ()


class Predictions(NamedTuple):
    """The content of a trial's artifact, as float32 in the units of `transform`.

    From 20,000 rows on, out-of-fold probabilities are stored with 6 significant bits.
    """

    #: For the validation rows of each inner fold in turn.
    out_of_fold: np.ndarray
    #: For the outer split's test rows. None on all rows.
    test: np.ndarray | None
    transform: TargetTransform
    #: The class numbers of the test rows, if the model chose them itself and not by a rule.
    decisions: np.ndarray | None = None

    def write(self, artifacts: Artifacts) -> str:
        """Store them, and return the name for `TrialRecord.predictions`."""
        both = {"out_of_fold": self.out_of_fold, "test_predictions": self.test}
        arrays = {
            name: a.astype(np.float32, copy=False) for name, a in both.items() if a is not None
        }
        n_bytes = sum(array.nbytes for array in arrays.values())
        compress = compression.MIN_BYTES <= n_bytes <= _MAX_COMPRESSED_BYTES
        for name in [name for name in arrays if compress and arrays[name].ndim == 2]:
            is_rounded = name == "out_of_fold" and len(self.out_of_fold) >= _MIN_ROUNDED_ROWS
            arrays |= probabilities.pack(name, arrays.pop(name), is_rounded)
        if self.decisions is not None:
            arrays["decisions"] = self.decisions.astype(np.int32)
        arrays["transform"] = np.array(self.transform, np.float64)
        return artifacts.write_arrays(arrays, compress)

    @classmethod
    def read(cls, artifacts: Artifacts, name: str, only_test: bool = False) -> Predictions:
        """Load a trial's predictions. With `only_test`, `out_of_fold` is left empty."""
        arrays = probabilities.unpack(artifacts.read_arrays(name, but="out_of_fold" * only_test))
        offset, scale, log, floor = arrays["transform"].tolist()
        transform = TargetTransform(offset, scale, bool(log), None if np.isnan(floor) else floor)
        test, decisions = arrays.get("test_predictions"), arrays.get("decisions")
        return cls(np.empty(0) if only_test else arrays["out_of_fold"], test, transform, decisions)


class ScoredRows(NamedTuple):
    """The rows that some stored predictions are for, in the same order."""

    #: Positions in the table as it was loaded.
    numbers: np.ndarray
    #: As `Metric.score` takes them.
    truth: np.ndarray
    weights: np.ndarray | None
    #: Group codes and ordered times, where the splits used them. Duplicates count as groups.
    groups: np.ndarray | None
    times: np.ndarray | None


@dataclass(frozen=True)
class DatasetRecord:
    """A table as it was run. Outer split `s` is fold `s % outer_folds` of its repeat."""

    name: str
    task: Task
    target: str
    n_rows: int
    n_features: int
    metric: str
    higher_is_better: bool
    perfect_score: float
    #: (training rows, test rows) of each outer split. Empty after `automl fit`.
    split_sizes: Sequence[Sequence[int]]
    outer_folds: int
    inner_folds: int
    split_kind: Literal["random", "stratified", "grouped", "time"]
    #: The algorithms that were asked for and support the task.
    algorithms: Sequence[str]
    #: Class names in the order of the class numbers.
    classes: Sequence[str] = ()
    notes: Sequence[Note] = ()
    credit: str = ""
    #: The path, "openml:ID" or dataset name that was read; empty for a DataFrame.
    source: str = ""
    #: The `TableOptions` that were given.
    options: Mapping[str, Any] = field(default_factory=dict)
    #: Digests of "the data", "the target" and "the splits".
    fingerprints: Mapping[str, str] = field(default_factory=dict)
    #: The fields of the `SplitChoice`: the ids or the date that were found to shape the folds.
    split_choice: Mapping[str, Any] = field(default_factory=dict)
    #: The columns that alone give the target.
    leaks: Sequence[str] = ()
    #: After `fit --like`, the algorithm that the earlier run chose.
    refitted: str = ""
    #: The name of the artifact that holds its labels and each split's row numbers.
    rows: str = ""
    #: Whether the outer splits are the user's. `split_kind` is then that of the inner folds.
    has_given_splits: bool = False
    #: The fields of the `DecisionGoal`, if decision rules are tuned.
    decision_goal: Mapping[str, Any] = field(default_factory=dict)
    licence: str = ""
    #: The algorithms whose starting settings were learnt on this table, among others.
    starts_learnt_here: Sequence[str] = ()
    #: A digest of the training and test rows of each outer split.
    split_fingerprints: Sequence[str] = ()
    #: In merged runs: the machine that ran each algorithm.
    machines: Mapping[str, str] = field(default_factory=dict)
    #: The algorithms that lack the metric's loss, and the loss that each was fitted with.
    other_losses: Mapping[str, str] = field(default_factory=dict)

    @property
    def repeats(self) -> int:
        """The repeats of the outer folds, counting a partial one."""
        return math.ceil(len(self.split_sizes) / self.outer_folds)

    @property
    def n_outputs(self) -> int:
        """The values that a model predicts for a row: one for each of three or more classes."""
        return len(self.classes) if self.task == "multiclass" else 1

    @property
    def n_cells(self) -> int:
        """Rows times features, including the zeros of a sparse table."""
        return self.n_rows * self.n_features

    def error(self, score: Any) -> Any:
        """Convert scores to their distance from the perfect score, so that lower is better."""
        return score_to_error(score, self.higher_is_better, self.perfect_score)


@dataclass(frozen=True)
class Diagnostics:
    """A closer look at the recommended algorithm of a run on one table."""

    algorithm: str
    #: The test rows of the first repeat, as `Metric.score` takes them.
    truth: np.ndarray
    predictions: np.ndarray
    weights: np.ndarray | None
    #: By original column, the rise in error when it is shuffled in test rows: [mean, deviation].
    importances: Mapping[str, Sequence[float]]
    #: The class that each row was given by its split's tuned rule, or by an estimator itself.
    decisions: np.ndarray | None = None
    #: By column, most important first, its partial dependence: `values`, which are numbers or
    #: levels, and for each the `means` of the prediction, or of every class's probability.
    effects: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class RunInfo:
    """What it takes to reproduce a run."""

    command: str
    #: ISO 8601, in UTC.
    started: str
    seconds: float
    settings: Mapping[str, Any]
    versions: Mapping[str, str]
    machine: Mapping[str, Any]
    interrupted: bool = False
    #: Why each table that was asked for, and could not be had, is left out.
    missing: Sequence[str] = ()
    #: The names of the runs that these records were merged from.
    merged: Sequence[str] = ()


@dataclass(frozen=True)
class RunRecords:
    """All that a run stores. Its methods give None for runs of 0.1.0 and 0.2.0."""

    info: RunInfo
    datasets: Sequence[DatasetRecord]
    #: Ordered by trial number within each study.
    trials: Sequence[TrialRecord]
    #: For one table, by algorithm: `Model.details` of its saved model's first fold, as JSON
    #: values, with coefficients in the user's units. On a wide table, `coef_path` has only the
    #: columns in `path_names`.
    details: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    diagnostics: Diagnostics | None = None
    #: The files that the records name. None where they are not kept, as in an estimator.
    artifacts: Artifacts | None = field(default=None, compare=False, repr=False)
    #: The ensemble of each study that has two or more finished trials on an outer split.
    study_ensembles: Sequence[TrialRecord] = ()
    _read_rows: dict[str, Mapping[str, np.ndarray]] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    def test_rows(self, dataset: str, split: int) -> ScoredRows | None:
        """The test rows of an outer split."""
        return self._rows(dataset, f"test {split}")

    def validation_rows(self, dataset: str, split: int) -> ScoredRows | None:
        """The validation rows of a split's inner folds, one fold after another."""
        return self._rows(dataset, f"validation {split}")

    def test_predictions(
        self, trial: TrialRecord, positions: np.ndarray | slice = slice(None)
    ) -> np.ndarray | None:
        """A finished trial's predictions for `test_rows[positions]`: float64, in user units."""
        if (stored := self._predictions(trial)) is None or stored.test is None:
            return None
        return stored.transform.invert(stored.test[positions])

    def test_decisions(self, trial: TrialRecord) -> np.ndarray | None:
        """The class number that a finished trial's model gave each of `test_rows`."""
        if (stored := self._predictions(trial)) is None or stored.test is None:
            return None
        if stored.decisions is not None:
            return stored.decisions
        return trial.rule.decide(stored.transform.invert(stored.test))

    def test_predictions_as_scored(
        self, trial: TrialRecord, metric: Metric, positions: np.ndarray
    ) -> np.ndarray | None:
        """`test_predictions` as `metric` is given them: see `DecisionRule.as_scored`."""
        if (stored := self._predictions(trial)) is None or stored.test is None:
            return None
        chosen = None if stored.decisions is None else stored.decisions[positions]
        return trial.rule.as_scored(metric, stored.transform.invert(stored.test[positions]), chosen)

    def out_of_fold(self, trial: TrialRecord) -> np.ndarray | None:
        """Its predictions for `validation_rows`; fewer, if the budget ended it after some folds."""
        stored = self._predictions(trial, only_test=False)
        return None if stored is None else stored.transform.invert(stored.out_of_fold)

    def source_rows(self, dataset: str, numbers: np.ndarray) -> np.ndarray:
        """`ScoredRows.numbers` as positions in the user's table, before any row was left out."""
        kept = self._row_arrays(dataset).get("kept")
        return numbers if kept is None else kept[numbers]

    def _row_arrays(self, dataset: str) -> Mapping[str, np.ndarray]:
        if dataset not in self._read_rows:
            name = next(table.rows for table in self.datasets if table.name == dataset)
            files = self.artifacts
            self._read_rows[dataset] = (
                files.read_arrays(name) if files and files.exists(name) else {}
            )
        return self._read_rows[dataset]

    def _rows(self, dataset: str, part: str) -> ScoredRows | None:
        arrays = self._row_arrays(dataset)
        if (numbers := arrays.get(part)) is None:
            return None
        optional = (
            arrays[name][numbers] if name in arrays else None for name in ScoredRows._fields[2:]
        )
        return ScoredRows(numbers, arrays["truth"][numbers], *optional)

    def _predictions(self, trial: TrialRecord, only_test: bool = True) -> Predictions | None:
        artifacts = self.artifacts
        if artifacts and self._row_arrays(trial.dataset) and artifacts.exists(trial.predictions):
            return Predictions.read(artifacts, trial.predictions, only_test)
        return None


def is_ensemble(algorithm: str) -> bool:
    """Whether this names `ENSEMBLE`, to which merged runs may add a run's name in brackets."""
    return algorithm.partition(" [")[0] == ENSEMBLE


def split_name(split: int) -> str:
    """Name an outer split for the user."""
    return "all rows" if split == ALL_ROWS else f"split {split}"


def best_trial(trials: Sequence[TrialRecord], dataset: DatasetRecord) -> TrialRecord | None:
    """The finished trial of a study with the best inner score; the earliest of equals."""
    finished = [trial for trial in trials if trial.status == "ok"]
    return min(finished, key=lambda trial: dataset.error(trial.inner_score), default=None)


def shipped_trial(trials: Collection[TrialRecord], dataset: DatasetRecord) -> TrialRecord | None:
    """Choose among the algorithms' best trials by their inner scores, in a search for one model.

    One setting that just beats an ensemble has usually been lucky, so it must do so by more than
    the ensemble's standard error, and by 1% of its error.
    """
    scored = [trial for trial in trials if trial.fold_scores]
    if refitted := [trial for trial in scored if trial.algorithm == dataset.refitted]:
        return refitted[0]
    best = best_trial(scored, dataset)
    for trial in scored:
        if best and len(trial.parts) > 1:
            error = dataset.error(trial.inner_score)
            if error - dataset.error(best.inner_score) < max(trial.standard_error, 0.01 * error):
                return trial
    return best


def write_rows(
    artifacts: Artifacts, table: ScoredRows, splits: Mapping[int, tuple[np.ndarray, np.ndarray]]
) -> str:
    """Store a table's labels with each split's (validation, test) row numbers.

    `table.numbers` are its rows' positions in the source. Returns `DatasetRecord.rows`.
    """
    arrays = {name: getattr(table, name) for name in ScoredRows._fields[1:]}
    dtype = np.int32 if len(table.truth) < 2**31 else np.int64
    if table.numbers[-1] >= len(table.numbers):
        arrays["kept"] = table.numbers
    for split, (validation, test) in splits.items():
        arrays |= {
            f"validation {split}": validation.astype(dtype),
            f"test {split}": test.astype(dtype),
        }
    return artifacts.write_arrays(arrays, compress=True)
