"""The verdict on one table: which algorithm is best, which are worse, and which to use."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from automl.contract.extensions import Metric
from automl.records.types import (
    ALL_ROWS,
    BASELINE,
    ENSEMBLE,
    DatasetRecord,
    EnsembleRecord,
    RunRecords,
    Status,
    TrialRecord,
    best_trial,
    is_ensemble,
    shipped_trial,
)
from automl.results.entries import Entry, fold_noise, row_noise, score_of, shared_splits
from automl.statistics.cross_validation import CrossValidatedErrors
from automl.statistics.selection_bias import selection_optimism

#: A gap below this share of the best error is of no practical account.
RELATIVE_MARGIN = 0.02
#: Nor is one below this, on a scale that ends at 1, such as ROC AUC.
UNIT_SCALE_MARGIN = 0.001
#: But a gap above this share of the best algorithm's lead over the baseline always matters.
SKILL_MARGIN = 0.1
#: Smaller savings are within the noise of timing, which should not decide what `predict` gives.
MIN_SPEEDUP, MIN_SECONDS_SAVED = 2.0, 5.0
_METRIC_LABELS = {"rmse": "RMSE", "mae": "MAE", "r2": "R²", "roc_auc": "ROC AUC", "f1": "F1"}
_LOSS_LABELS = {
    "rmsle": "RMSLE",
    "pinball": "pinball loss",
    "poisson": "Poisson deviance",
    "gamma": "Gamma deviance",
    "tweedie": "Tweedie deviance",
}

VerdictLabel = Literal["best", "equal", "too little data", "worse", ""]


@dataclass(frozen=True)
class Standing:
    """One algorithm's row of a leaderboard. What was not measured is NaN.

    Attributes
    ----------
    entry : Entry
        Its trials by split (`studies`), and the one that each search chose (`chosen`).
    status, message : str
        "ok", "unfinished" or the kind of failure, and the reason.
    score, ci_low, ci_high : float
        The mean outer score and its 95% interval. After `automl.fit`, the inner score corrected
        for selection, and no interval.
    verdict : {"best", "equal", "too little data", "worse", ""}
        How it compares with the best. Empty without a score, and without outer splits.
    gap, gap_low, gap_high : float
        How far it is behind the best in the metric's units, and the interval behind the verdict.
    default_score : float
        The score of the default setting.
    inner_score : float
        The score that the search saw for the chosen setting.
    fit_seconds, predict_seconds : float
        The chosen setting's inner fits and their predictions for the test rows, for one split.
    """

    entry: Entry
    status: Status
    message: str = ""
    score: float = math.nan
    ci_low: float = math.nan
    ci_high: float = math.nan
    verdict: VerdictLabel = ""
    gap: float = math.nan
    gap_low: float = math.nan
    gap_high: float = math.nan
    default_score: float = math.nan
    inner_score: float = math.nan
    fit_seconds: float = math.nan
    predict_seconds: float = math.nan

    @property
    def algorithm(self) -> str:
        """The algorithm's name."""
        return self.entry.algorithm

    @property
    def is_ensemble(self) -> bool:
        """Whether it is the weighted mean of other algorithms' trials."""
        return is_ensemble(self.algorithm)

    @property
    def tied_with_best(self) -> bool:
        """Whether it has a score and is not shown to be worse. It may be undecided."""
        return self.gap == 0 or self.verdict in ("equal", "too little data")

    @property
    def seconds(self) -> float:
        """The time to fit and predict."""
        return self.fit_seconds + self.predict_seconds

    @property
    def trials(self) -> list[TrialRecord]:
        """The trials of all its studies."""
        return [trial for study in self.entry.studies.values() for trial in study]


@dataclass(frozen=True)
class Comparison:
    """All algorithms on one table.

    Attributes
    ----------
    dataset : DatasetRecord
        The table's name, task, metric, splits and notes.
    standings : sequence of Standing
        Best first, and then those without a score.
    splits : sequence of int
        The splits that the scores are means over.
    margin : float
        The largest gap that is of no practical account, in the metric's units.
    is_paired_by_row : bool
        Whether the verdicts rest on each test row's predictions, or only on the folds' scores.
    """

    dataset: DatasetRecord
    standings: Sequence[Standing]
    splits: Sequence[int]
    margin: float = math.nan
    is_paired_by_row: bool = False

    @property
    def metric_label(self) -> str:
        """The metric's name as it is printed."""
        name, colon, parameter = self.dataset.metric.partition(":")
        if name in _LOSS_LABELS:
            return _LOSS_LABELS[name] + f" ({parameter})" * bool(colon)
        return _METRIC_LABELS.get(self.dataset.metric, self.dataset.metric.replace("_", " "))

    @property
    def error_label(self) -> str:
        """The name of a score's distance from perfect, such as RMSE or 1 - ROC AUC."""
        perfect, label = self.dataset.perfect_score, self.metric_label
        if self.dataset.higher_is_better:
            return f"{perfect:g} \N{MINUS SIGN} {label}"
        return f"{label} \N{MINUS SIGN} {perfect:g}" if perfect else label

    @property
    def has_outer_scores(self) -> bool:
        """False after `automl.fit`."""
        return bool(self.dataset.split_sizes)

    @property
    def finished(self) -> list[Standing]:
        """The algorithms whose status is "ok", best first."""
        return [standing for standing in self.standings if standing.status == "ok"]

    @property
    def scored(self) -> list[Standing]:
        """Those that finished, less the estimators if there are no outer folds to score them."""
        return [standing for standing in self.finished if not math.isnan(standing.score)]

    @property
    def best(self) -> Standing | None:
        """The algorithm with the best score, if any has one."""
        return next(iter(self.scored), None)

    @property
    def baseline(self) -> Standing | None:
        """The constant model, if it has a score."""
        return next((row for row in self.scored if row.algorithm == BASELINE), None)

    @property
    def recommended(self) -> Standing | None:
        """The algorithm to use, which is the saved model's default. None after a likely leak.

        It is the best, unless one that is shown to be practically equal is far faster. Without
        outer folds, it is the ensemble unless that is clearly behind.
        """
        if self.dataset.leaks or all(row is self.baseline for row in self.scored):
            return None
        with_model = [row for row in self.scored if self._final_trial(row)]
        if refitted := [row for row in with_model if row.algorithm == self.dataset.refitted]:
            return refitted[0]
        finals = [trial for row in with_model if (trial := self._final_trial(row))]
        if not self.dataset.split_sizes and (shipped := shipped_trial(finals, self.dataset)):
            return next(row for row in with_model if row.algorithm == shipped.algorithm)
        has_learner = any(row is not self.baseline for row in with_model)
        choice, *others = with_model if has_learner else self.scored
        for row in others:
            limit = min(choice.seconds / MIN_SPEEDUP, choice.seconds - MIN_SECONDS_SAVED)
            machines = {self.dataset.machines.get(each.algorithm) for each in (row, choice)}
            if row.verdict == "equal" and row.seconds <= limit and len(machines) == 1:
                choice = row
        return choice

    def skill(self, row: Standing) -> float:
        """The share of the baseline's error that an algorithm removes.

        Parameters
        ----------
        row : Standing
            One of `scored`.

        Returns
        -------
        float
            NaN without a baseline, if the baseline makes no error, or if an error is negative.
        """
        error = self.dataset.error(row.score)
        constant = self.dataset.error(self.baseline.score) if self.baseline else math.nan
        return 1 - error / constant if constant > 0 and error >= 0 else math.nan

    def with_verdict(self, verdict: VerdictLabel) -> list[Standing]:
        """The algorithms that have this verdict, best first.

        Parameters
        ----------
        verdict : {"best", "equal", "worse", "too little data"}

        Returns
        -------
        list of Standing
        """
        return [standing for standing in self.standings if standing.verdict == verdict]

    def setting(self, row: Standing) -> TrialRecord:
        """The trial chosen on all rows or, without that study, on the first split.

        Parameters
        ----------
        row : Standing
            One of `scored`.

        Returns
        -------
        TrialRecord
        """
        return self._final_trial(row) or row.entry.chosen[self.splits[0]]

    def _final_trial(self, row: Standing) -> TrialRecord | None:
        return best_trial(row.entry.studies.get(ALL_ROWS, ()), self.dataset)

    def split_errors(self, row: Standing) -> np.ndarray:
        """An algorithm's error on each of `splits`.

        Parameters
        ----------
        row : Standing
            One of `scored`.

        Returns
        -------
        ndarray of shape (splits,)
            Splits that go forward in time are in order.
        """
        return self.dataset.error(np.array([score_of(row.entry.chosen[s]) for s in self.splits]))

    def progress(self, row: Standing) -> np.ndarray:
        """How an algorithm's score changed as it was tuned.

        Parameters
        ----------
        row : Standing
            One of `scored`.

        Returns
        -------
        ndarray of shape (2, trials)
            The seconds spent, and the score of the best setting so far, as means over `splits`.
        """
        studies = [row.entry.studies[split] for split in self.splits]
        curves = np.empty((len(studies), 2, max(map(len, studies))))
        for (seconds, scores), study in zip(curves, studies, strict=True):
            best, spent = None, 0.0
            for place, trial in enumerate(study):
                best = best_trial([best, trial] if best else [trial], self.dataset)
                spent += trial.elapsed_seconds
                seconds[place:], scores[place:] = spent, score_of(best) if best else math.nan
        return curves.mean(axis=0)


def compare(
    records: RunRecords, dataset: DatasetRecord, entries: Sequence[Entry], metric: Metric | None
) -> Comparison:
    """Rank and judge one table's entries. Without its `metric`, only the folds' scores are used."""
    splits = shared_splits(entries)
    standings = [_standing(dataset, entry, splits) for entry in entries]
    unscored = [row for row in standings if math.isnan(row.score)]
    scored = [row for row in standings if not math.isnan(row.score)]
    if not scored:
        return Comparison(dataset, unscored, splits)
    scored.sort(key=lambda row: dataset.error(row.score))
    if not (dataset.split_sizes or dataset.refitted):
        scored = list(_without_selection_bias(dataset, scored))
    best = scored[0]
    scored = [replace(row, gap=abs(row.score - best.score)) for row in scored]
    comparison = Comparison(dataset, scored + unscored, splits, _margin(dataset, scored))
    return _with_verdicts(comparison, records, metric) if dataset.split_sizes else comparison


def corrected_score(trials: Sequence[TrialRecord], dataset: DatasetRecord) -> float:
    """The best inner score of the search on all rows, less the optimism of having chosen it.

    Choosing among settings is corrected by a bootstrap over folds, which keeps groups and periods
    whole. Weighting the ensemble's members is corrected by its cross-fitted score. That
    holds whichever wins, so that the estimate does not jump when a setting just beats the ensemble.
    """
    finished = [trial for trial in trials if trial.split == ALL_ROWS and trial.status == "ok"]
    if (best := best_trial(finished, dataset)) is None:
        return np.nan
    if refitted := best_trial([t for t in finished if t.algorithm == dataset.refitted], dataset):
        return refitted.inner_score  # it was not chosen on these rows
    settings = [trial.fold_scores for trial in finished if trial.algorithm != ENSEMBLE]
    errors = dataset.error(np.array([s for s in settings if len(s) == len(best.fold_scores)]))
    error = dataset.error(best.inner_score) + selection_optimism(errors)
    for trial in finished:
        if isinstance(trial, EnsembleRecord) and trial.cross_fitted_score is not None:
            rise = dataset.error(trial.cross_fitted_score) - dataset.error(trial.inner_score)
            error += max(0.0, rise)
    return float(_to_score(dataset, error))


def _without_selection_bias(
    dataset: DatasetRecord, scored: Sequence[Standing]
) -> Iterator[Standing]:
    """Correct each score for being the best of those from it down, and keep the order."""
    above: list[float] = []
    for place, row in enumerate(scored):
        if row.algorithm != BASELINE:
            trials = [trial for rest in scored[place:] for trial in rest.trials]
            above.append(corrected_score(trials, dataset))
            row = replace(row, score=max(above, key=dataset.error))
        yield row


def _standing(dataset: DatasetRecord, entry: Entry, splits: Sequence[int]) -> Standing:
    if entry.failure:
        return Standing(entry, *entry.failure)
    if not splits or not entry.chosen.keys() >= set(splits):
        progress = f"{len(entry.chosen)} of {len(dataset.split_sizes)} splits"
        when = f"after it finished {progress}" if entry.chosen else "before it finished a trial"
        return Standing(entry, "unfinished", f"The run ended {when}.")
    chosen = [entry.chosen[split] for split in splits]
    return Standing(
        entry,
        "ok",
        score=float(np.mean([score_of(trial) for trial in chosen])),
        default_score=float(np.mean([_default_score(entry.studies[split]) for split in splits])),
        inner_score=float(np.mean([trial.inner_score for trial in chosen])),
        fit_seconds=float(np.mean([trial.fit_seconds for trial in chosen])),
        predict_seconds=float(np.mean([trial.predict_seconds for trial in chosen])),
    )


def _default_score(study: Sequence[TrialRecord]) -> float:
    first = study[0]
    is_default = first.number == 0 and not is_ensemble(first.algorithm)
    return score_of(first) if is_default and first.status == "ok" else math.nan


def _has_unit_scale(dataset: DatasetRecord) -> bool:
    return dataset.higher_is_better and dataset.perfect_score == 1


def _margin(dataset: DatasetRecord, scored: Sequence[Standing]) -> float:
    best = scored[0]
    margin = RELATIVE_MARGIN * abs(dataset.error(best.score))
    if _has_unit_scale(dataset):
        margin = max(margin, UNIT_SCALE_MARGIN)
    leads = [row.gap for row in scored if row.algorithm == BASELINE]
    return min([margin, *(SKILL_MARGIN * lead for lead in leads)])


def _with_verdicts(
    comparison: Comparison, records: RunRecords, metric: Metric | None
) -> Comparison:
    dataset, scored, splits = comparison.dataset, comparison.scored, comparison.splits
    entries = [row.entry for row in scored]
    by_row = row_noise(records, dataset, metric, entries, splits) if metric else None
    training_rows, test_rows = np.mean([dataset.split_sizes[split] for split in splits], axis=0)
    counts_mistakes = bool(dataset.classes) and _has_unit_scale(dataset)
    errors = CrossValidatedErrors(
        np.column_stack([comparison.split_errors(row) for row in scored]),
        by_row or fold_noise(dataset, entries, splits),
        test_rows / training_rows,
        pseudo_count=counts_mistakes * 0.5 / dataset.n_rows,
    )
    worst = math.inf if metric is None or metric.worst is None else dataset.error(metric.worst)
    bounds = np.sort(_to_score(dataset, errors.intervals().clip(max=worst)), axis=0)
    gap_bounds = errors.gap_intervals().clip(-worst, worst)
    judged: list[Standing] = []
    for row, (low, high), (gap_low, gap_high) in zip(
        scored,
        bounds.T.tolist(),
        gap_bounds.T.tolist(),
        strict=True,
    ):
        row = replace(row, ci_low=low, ci_high=high, verdict="best")
        if judged:
            verdict: VerdictLabel = "worse" if gap_low > 0 else "too little data"
            verdict = "equal" if gap_high <= comparison.margin else verdict
            row = replace(row, verdict=verdict, gap_low=gap_low, gap_high=gap_high)
        judged.append(row)
    standings = [*judged, *comparison.standings[len(judged) :]]
    return replace(comparison, standings=standings, is_paired_by_row=by_row is not None)


def _to_score(dataset: DatasetRecord, error: Any) -> Any:
    return dataset.perfect_score + (-error if dataset.higher_is_better else error)
