"""How hard to search, from the size of the table and never from timing."""

import math

from automl.contract.algorithm import Algorithm
from automl.contract.hints import FitCost
from automl.contract.table import Table
from automl.preprocessing.ngrams import corpora_of
from automl.records.types import DatasetRecord
from automl.splits.folds import Subsampling
from automl.tables.problem import Problem

#: A search that could not afford this many trials gets a time budget as well.
MIN_TRIALS = 3
LARGE_TABLE_BUDGET = 600.0
_MAX_TRIALS = 30
_SUITE_TRIALS = 10
_AIMED_CPU_SECONDS = 240.0
#: Roughly what one trial of every built-in algorithm takes, on five folds.
_SECONDS_PER_TABLE = 0.65
_SECONDS_PER_MILLION_CELLS = 9.0
#: Roughly what a booster needs to learn a cell well.
_FIT_SECONDS_PER_CELL = 2.5e-7
#: And to visit a cell once.
_VISIT_SECONDS_PER_CELL = 5e-9
#: The number of folds is reduced until a budget has room for this many such fits on each.
_MIN_FITS_PER_FOLD = 6
#: The built-in portfolio takes about as long as this many such fits.
_FITS_PER_FOLD = 150
_MIN_VALIDATION_ROWS, _MAX_VALIDATION_ROWS, _MAX_FOLDS = 4_000, 50_000, 100
#: With room for fewer fits, learners race on a sample first, if that can be small enough to help.
_MIN_FITS_ON_ALL_ROWS, _MAX_FIRST_SAMPLE = 30, 0.2
_TRAINING_SHARE = 0.8
_MIN_ROWS = 20_000
_FEATURES_PER_TEXT, _STAGE_SECONDS_PER_ENTRY = 20, 3e-7


def held_cells(table: Table) -> int:
    """The values that a table holds: stored entries if sparse, else rows times features."""
    if table.is_sparse:
        return int(table.sparse().nnz)
    return table.n_rows * (table.n_columns + _FEATURES_PER_TEXT * len(corpora_of(table)))


def stage_seconds(table: Table) -> float:
    """Roughly the time to learn and apply one fold's `FeatureStage`."""
    counts = [corpus.counts for corpus in corpora_of(table).values()]
    entries_per_row = sum(len(each.data) / len(each.indptr) for each in counts)
    return table.n_rows * entries_per_row * _STAGE_SECONDS_PER_ENTRY


def work_cells(problem: Problem) -> int:
    """Cells to learn from, counted once for each output of a model."""
    outputs = problem.n_classes if problem.task == "multiclass" else 1
    return max(1, held_cells(problem.table) * outputs)


def affordable_trials(table: DatasetRecord, cells: int) -> int:
    """The trials per study that keep a default run near its target CPU time."""
    seconds = _SECONDS_PER_TABLE + _SECONDS_PER_MILLION_CELLS * cells / 1e6
    studies = (len(table.split_sizes) + 1) * table.inner_folds / 5
    return int(_AIMED_CPU_SECONDS / (seconds * studies))


def default_trials(table: DatasetRecord, cells: int, *, in_suite: bool) -> int:
    """The trials per study when the user sets neither trials nor a time budget."""
    max_trials = _SUITE_TRIALS if in_suite else _MAX_TRIALS
    return max(MIN_TRIALS, min(max_trials, affordable_trials(table, cells)))


def default_fit_timeout(cells: int) -> float:
    """The seconds after which one fit is killed, unless the user sets a limit."""
    return round(60 + cells / 20_000)


def fit_seconds(cells: int) -> float:
    """Roughly the time of one fit of a booster."""
    return cells * _FIT_SECONDS_PER_CELL


def trial_seconds(
    algorithm: Algorithm, cost: FitCost | None, table: DatasetRecord, cells: int, row_share: float
) -> float:
    """Estimate the time of a trial whose fits have this cost, before any has been timed."""
    seconds = fit_seconds(cells) * row_share
    if cost:
        columns = cells / table.n_outputs / table.n_rows
        seconds = cost.estimate(
            _TRAINING_SHARE * row_share * table.n_rows, columns, table.n_outputs
        )
    visited = table.n_cells * row_share if algorithm.fills_sparse else 0
    return max(seconds, visited * _VISIT_SECONDS_PER_CELL) * table.inner_folds


def subsampling(
    problem: Problem, folds: int, cpu_seconds: float, *, can_grow: bool
) -> Subsampling | None:
    """Fewer folds, and then fewer rows, when a budget is short for the table.

    A search that `can_grow` its sample later begins on a small one.
    """
    # A fold's stage is learnt once for all its trials, and should take under a third of its time.
    stage_share = 3 * stage_seconds(problem.table) / _MIN_FITS_PER_FOLD
    fits = cpu_seconds / (fit_seconds(work_cells(problem)) + stage_share)
    n_rows = problem.table.n_rows
    # Further folds of a long table only sharpen scores that are sharp enough to choose by.
    needed = max(fits / _FITS_PER_FOLD, math.ceil(_MIN_VALIDATION_ROWS / n_rows * folds))
    n_folds = int(min(fits / _MIN_FITS_PER_FOLD, needed if can_grow else folds))
    if n_folds >= folds:
        return None
    row_share = min(1.0, max(fits, _MIN_ROWS / n_rows))
    first_sample = max(fits / _FITS_PER_FOLD, _MIN_ROWS / n_rows)
    if can_grow and fits < _MIN_FITS_ON_ALL_ROWS and first_sample <= _MAX_FIRST_SAMPLE:
        return Subsampling(1, first_sample)
    return Subsampling(max(1, n_folds), row_share)


def folds_to_assign(folds: int, n_rows: int, subsampling: Subsampling | None) -> int:
    """A sample is not refitted, so its fold is made small, and the sample can grow to the rest."""
    if subsampling is None or subsampling.row_share == 1:
        return folds
    return min(max(2 * folds, n_rows // _MAX_VALIDATION_ROWS), _MAX_FOLDS)
