"""How hard to search when the user does not say. It depends on the table, never on timing."""

from automl.records.types import DatasetRecord

#: A search that could not afford this many trials gets a time budget as well.
FEWEST_TRIALS = 3
LARGE_TABLE_BUDGET = 600.0
_MOST_TRIALS = 30
_SUITE_TRIALS = 10
_AIMED_CPU_SECONDS = 200.0
#: Roughly what one trial of every built-in algorithm takes, on five folds.
_SECONDS_A_TABLE = 0.4
_SECONDS_A_MILLION_CELLS = 6.0


def work_cells(table: DatasetRecord) -> int:
    """Cells to learn from, counted once for each output of a model."""
    outputs = len(table.classes) if table.task == "multiclass" else 1
    return table.n_rows * table.n_features * outputs


def affordable_trials(table: DatasetRecord) -> int:
    seconds = _SECONDS_A_TABLE + _SECONDS_A_MILLION_CELLS * work_cells(table) / 1e6
    studies = (len(table.split_sizes) + 1) * table.inner_folds / 5
    return int(_AIMED_CPU_SECONDS / (seconds * studies))


def default_trials(table: DatasetRecord, *, in_suite: bool) -> int:
    most = _SUITE_TRIALS if in_suite else _MOST_TRIALS
    return max(FEWEST_TRIALS, min(most, affordable_trials(table)))


def default_fit_timeout(table: DatasetRecord) -> float:
    return round(60 + work_cells(table) / 20_000)
