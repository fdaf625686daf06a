"""From a file or a frame to a `Problem`, with a note on everything that was decided."""

from __future__ import annotations

import reprlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from automl._utils.machine import available_cpus
from automl._utils.text import counted, first_of
from automl.contract.table import Table
from automl.errors import InputError
from automl.preprocessing.scaling import moderate_weights
from automl.tables.checks.column_filters import are_row_names, group_numbers
from automl.tables.checks.leaks import sorts_target, with_leaks
from automl.tables.column_typing import (
    Roles,
    TypedColumn,
    number_or_date_field,
    parsing_notes,
    spelling_notes,
    type_column,
)
from automl.tables.frames import LoadedFrame, loaded_column, loaded_target
from automl.tables.io.opening import opened
from automl.tables.io.reader import RawTable, TableReader
from automl.tables.io.totals import total_rows
from automl.tables.options import Note, TableOptions
from automl.tables.problem import Problem, SourceRows
from automl.tables.schema import Schema
from automl.tables.streaming import survey_file
from automl.tables.target import Target, TargetColumn
from automl.tables.types.fields import DateField, Field, NumericField, TextField
from automl.tables.types.inference import Conventions, numeric_field
from automl.tables.types.values import (
    CellError,
    Values,
    as_values,
    count_blanks,
    is_frame,
    quoted,
    take,
    without,
)

_LEAK_IN_X, _LEAK_IN_FILE = "take it out of X", "leave it out with --drop"
_NAMES_LISTED = 10
_SECONDS_PER_DAY = 86_400

_ROWS_LISTED = 5


@dataclass(frozen=True, eq=False)
class LoadedTable:
    """A table with every column typed. Only if a target is named is there a `problem`."""

    detected: Mapping[str, object]
    n_rows: int
    roles: Roles
    #: By name, in the table's order. The target's has no field, only its count of blanks.
    typed_columns: Mapping[str, TypedColumn]
    notes: tuple[Note, ...]
    problem: Problem | None


def load_problem(
    source: Any, options: TableOptions, *, task_hint: str | None = None, keep_frame: bool = False
) -> Problem:
    """Read a table, type its columns and encode its target.

    Parameters
    ----------
    source : path, "openml:ID", or a pandas, polars or Arrow table
    options : TableOptions
        It must name the target, unless the source has a default one.
    task_hint : str, optional
        The task that the metric implies.
    keep_frame : bool
        Whether to keep the original columns too, as `Problem.frame`.

    Returns
    -------
    Problem
    """
    loaded = read_table(
        source, options, task_hint=task_hint, needs_target=True, keep_frame=keep_frame
    )
    assert loaded.problem is not None
    _check_features(loaded.typed_columns, loaded.roles)
    return loaded.problem


def estimator_problem(
    X: Any,
    target: Target,
    y: np.ndarray,
    *,
    weights: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    split: str | None = None,
    for_search: bool = False,
) -> Problem:
    """Build the problem of an estimator's `fit` from features that are in memory.

    Parameters
    ----------
    X : DataFrame, ndarray or sparse matrix of shape (n_rows, n_columns)
    target, y : Target and ndarray of shape (n_rows,)
        What `encode_target` returns.
    weights, groups, split
        As in `Problem`.
    for_search : bool
        Whether to drop a frame's ids and constants (unless it has nothing else), look for leaks,
        and keep the raw columns for `choose_split`. Otherwise every column is used.

    Returns
    -------
    Problem
    """
    given: dict[str, Any] = {"weights": weights, "groups": groups, "split": split}
    if for_search and is_frame(X):
        with suppress(InputError), opened(X, TableOptions()) as reader:  # `infer_all` raises again
            loader = _Loader(reader, reader.read((), None), Roles(None, None, None, None, {}))
            typed_columns = loader.type_columns(y, len(target.classes))
            _check_features(typed_columns, loader.roles)
            schema = loader.schema(typed_columns)
            if ignored := sorted(set(reader.names) - set(schema.inputs)):
                message = f"Ignored the columns {reprlib.repr(ignored)}; notes_ says why."
                warnings.warn(message, stacklevel=4)
            given |= loader.split_columns(typed_columns)
            return _build(schema, schema.apply(X), target, y, loader.notes, _LEAK_IN_X, **given)
    notes: list[Note] = []
    schema, table = Schema.infer_and_apply(
        X, lambda name, usual: notes.extend(spelling_notes(name, usual))
    )
    if for_search and not table.is_sparse:
        columns = map(table.column, range(table.n_columns))
        given["raw"] = dict(zip(schema.sources, columns, strict=True))
    return _build(schema, table, target, y, notes, _LEAK_IN_X if for_search else None, **given)


def stream_problem(path: str | PathLike[str], target: str, task: str | None = None) -> Problem:
    """Build a problem whose features stay in their file, for an out-of-core fit.

    Parameters
    ----------
    path : path
        The file is read once now, and again on each pass over the table. Every column is used.
    target : str
        The name of the column to predict.
    task : {"classification", "regression"}, optional
        Inferred if it is left out.

    Returns
    -------
    Problem
    """
    return _build(*survey_file(path, target, task), None)


def _build(
    schema: Schema,
    table: Table,
    target: Target,
    y: np.ndarray,
    notes: Sequence[Note],
    leak_advice: str | None,
    **split_inputs: Any,
) -> Problem:
    """The one place where a `Problem` is made. Leaks are looked for if there is advice for them."""
    problem = Problem(table, y, schema, target, notes=tuple(notes), **split_inputs)
    return with_leaks(problem, leak_advice) if leak_advice else problem


def _check_features(typed_columns: Mapping[str, TypedColumn], roles: Roles) -> None:
    if not any(typed.field for typed in typed_columns.values()):
        ignored = " ".join(note.text for note in _ignored_notes(typed_columns, roles))
        raise InputError(f"No column is left to learn from. {ignored}".strip())


def read_table(
    table: Any,
    options: TableOptions,
    *,
    task_hint: str | None = None,
    needs_target: bool = False,
    keep_frame: bool = False,
) -> LoadedTable:
    """Read a table and type its columns, with or without a target.

    Parameters
    ----------
    table : path, "openml:ID", or a pandas, polars or Arrow table
    options : TableOptions
    task_hint : str, optional
        The task that the metric implies.
    needs_target : bool
        Whether to raise `InputError` if no target is named.
    keep_frame : bool
        As for `load_problem`.

    Returns
    -------
    LoadedTable
    """
    stated = options.target, options.group, options.time, options.weight, *options.drop
    with opened(table, options, [str(name) for name in stated if name is not None]) as reader:
        roles = Roles.find(options, reader.names, reader.default_target)
        if needs_target and roles.target is None:
            raise InputError(
                f"Name the column to predict with --target. The last one is {reader.names[-1]!r}."
            )
        raw = reader.read(roles.text_columns, roles.target)
        if not len(raw.positions):
            raise InputError("The table has no rows.")
        loader = _Loader(reader, raw, roles)
        loaded = loader.load(task_hint)
        if keep_frame and (problem := loaded.problem):
            frame = loader.frame(loaded.typed_columns, problem)
            return replace(loaded, problem=replace(problem, frame=frame))
        return loaded


class _Loader:
    def __init__(self, reader: TableReader, raw: RawTable, roles: Roles) -> None:
        self.reader, self.roles, self.options = reader, roles, reader.options
        self.conventions, self.positions = raw.conventions, raw.positions
        self.columns = {
            name: without(values, self.options.missing) for name, values in raw.columns.items()
        }
        self.notes = [Note(text) for text in reader.notes]
        self.blank_targets = 0
        self._all_positions, self._all_groups = raw.positions, self.columns.get(roles.group or "")

    def load(self, task_hint: str | None) -> LoadedTable:
        if totals := total_rows(self.columns, self.conventions):
            self._keep(np.delete(np.arange(len(self.positions)), list(totals)))
            self.notes += map(Note, totals.values())
        n_rows, roles = len(self.positions), self.roles
        with self.reader.locating_errors(self.positions):
            encoded = self._target(roles.target, task_hint) if roles.target else None
        y, n_classes = (encoded[1], len(encoded[0].classes)) if encoded else (None, 0)
        typed_columns = self.type_columns(y, n_classes)
        with self.reader.locating_errors(self.positions):
            problem = self.problem(typed_columns, *encoded) if encoded else None
        notes = problem.notes if problem else tuple(self.notes)
        return LoadedTable(self.reader.detected, n_rows, self.roles, typed_columns, notes, problem)

    def _keep(self, rows: np.ndarray) -> None:
        self.columns = {name: take(values, rows) for name, values in self.columns.items()}
        self.positions = self.positions[rows]

    def _place(self, row: int) -> str:
        return self.reader.place(int(self.positions[row])).lower()

    def _target(self, name: str, hint: str | None) -> tuple[Target, np.ndarray]:
        """Encode the target, and leave out the rows that have none."""
        stated = self.roles.types.get(name)
        target, y, blank, notes = read_target(
            name, self.columns[name], self.reader, self.conventions, stated, hint, self._place
        )
        self.notes += notes
        self.blank_targets = int(blank.sum())
        if self.blank_targets:
            self._keep(np.flatnonzero(~blank))
        return target, y

    def type_columns(self, y: np.ndarray | None, n_classes: int) -> dict[str, TypedColumn]:
        def type_one(name: str) -> TypedColumn:
            if name == self.roles.target:
                return TypedColumn(name, self.blank_targets)
            return self._type_column(name, partial(sorts_target, y, n_classes))

        # Short columns are mostly Python's work, which threads do not share.
        threads = available_cpus() if len(self.positions) > 50_000 else 1
        with self.reader.locating_errors(self.positions), ThreadPoolExecutor(threads) as pool:
            typed_columns = dict(zip(self.columns, pool.map(type_one, self.columns), strict=True))
        for typed in typed_columns.values():
            self.notes += typed.notes(self._place)
        self.notes += _ignored_notes(typed_columns, self.roles)
        return typed_columns

    def _type_column(self, name: str, sorts: Callable[[np.ndarray], bool]) -> TypedColumn:
        stated = self.roles.types.get(name)
        if name in (self.roles.group, self.roles.weight):
            stated = "ignored"
        is_first = name == next(iter(self.columns))
        values, detect_text = self.columns[name], self.options.detect_text is not False
        typed = type_column(name, values, self.conventions, stated, is_first, sorts, detect_text)
        is_index = name == self.reader.index_name and isinstance(typed.field, NumericField)
        if is_index and not stated and are_row_names(typed.arrays[0]):
            return TypedColumn(name, typed.missing, ignore_reason="row names")
        return typed

    def schema(self, typed_columns: Mapping[str, TypedColumn]) -> Schema:
        fields = tuple(typed.field for typed in typed_columns.values() if typed.field)
        return Schema.of_fields(fields, self.reader.names, self.options.missing)

    def split_columns(self, typed_columns: Mapping[str, TypedColumn]) -> dict[str, Any]:
        """The fields of a `Problem` from which `choose_split` picks ids and dates."""
        taken = self.roles.target, self.roles.weight
        raw = {name: values for name, values in self.columns.items() if name not in taken}
        dates = {
            name: days for name in raw if (days := self._days(typed_columns[name])) is not None
        }
        return {"raw": raw, "dates": dates, "typed": tuple(self.roles.types)}

    def problem(
        self, typed_columns: Mapping[str, TypedColumn], target: Target, y: np.ndarray
    ) -> Problem:
        schema, roles = self.schema(typed_columns), self.roles
        arrays = [array for typed in typed_columns.values() for array in typed.arrays]
        texts = (field for field in schema.fields if isinstance(field, TextField))
        table = schema.table(arrays, (field.corpus(self.columns[field.name]) for field in texts))
        given = self.split_columns(typed_columns) | {
            "weights": self._weights(roles.weight) if roles.weight else None,
            "groups": self._groups(roles.group) if roles.group else None,
            "times": self._times(roles.time) if roles.time else None,
            "split": self.options.split,
            "source_rows": SourceRows(
                np.isin(self._all_positions, self.positions), self._all_groups
            ),
        }
        return _build(schema, table, target, y, self.notes, _LEAK_IN_FILE, **given)

    def frame(self, typed_columns: Mapping[str, TypedColumn], problem: Problem) -> LoadedFrame:
        """The columns as they came, less those with a role that keeps them from a learner."""
        roles, reader = self.roles, self.reader
        left_out = {roles.target, roles.group, roles.weight}
        left_out |= {name for name, kind in roles.types.items() if kind == "ignored"}
        left_out |= {n for n, typed in typed_columns.items() if typed.ignore_reason == "row names"}
        own = reader.own_columns(self.positions)

        def column(name: str) -> tuple[Any, Field | None]:
            values, stated = self.columns.get(name), roles.types.get(name)
            is_marked = name in own and values is not None and bool(self.options.missing)
            is_marked = is_marked and count_blanks(values) > count_blanks(as_values(own[name]))
            if values is None or (name in own and not (stated or is_marked)):
                return own[name], None
            field = typed_columns[name].field
            if field is None:
                with suppress(InputError):
                    field = number_or_date_field(name, values, self.conventions, stated)
            return loaded_column(name, values, field, reader.typed, stated)

        columns = {name: column(name) for name in own or self.columns if name not in left_out}
        target = loaded_target(problem.target, problem.y, own.get(problem.target.name))
        return LoadedFrame.of(columns, target, self.options.missing)

    def _days(self, typed: TypedColumn) -> np.ndarray | None:
        """A column's dates, even if it was dropped or given another type."""
        name, field = typed.name, typed.field
        if isinstance(field, DateField):
            return typed.arrays[0] if field.features[0] == "days" else None
        if name in self.roles.types:
            with suppress(InputError):
                field = number_or_date_field(name, self.columns[name], self.conventions, None)
                if isinstance(field, DateField) and field.features[0] == "days":
                    return field.seconds(self.columns[name]) / _SECONDS_PER_DAY
        return None

    def _weights(self, name: str) -> np.ndarray:
        values = self.columns[name]
        weights = numeric_field(name, values, self.conventions).numbers(values).astype(np.float64)
        _require(
            name, np.isfinite(weights) & (weights >= 0), "a weight must be a number, 0 or more."
        )
        if not weights.any():
            raise InputError(f"Every weight in {name!r} is zero.")
        self.notes.append(Note(f"Rows are weighted by {name!r}, which is not a feature."))
        return moderate_weights(weights, weights.max())

    def _groups(self, name: str) -> np.ndarray:
        """Rows with a blank group may belong together, so they make one group."""
        found, groups = np.unique(group_numbers(self.columns[name]), return_inverse=True)
        blank = " Rows where it is blank make one group." if found[0] == 0 else ""
        self.notes.append(
            Note(f"{name!r} gives {len(found):,} groups, and is not a feature.{blank}")
        )
        return groups

    def _times(self, name: str) -> np.ndarray:
        values: Values = self.columns[name]
        stated = self.roles.types.get(name)
        stated = stated if stated in ("numeric", "datetime") else None
        field = number_or_date_field(name, values, self.conventions, stated)
        if isinstance(field, DateField):
            times = field.seconds(values)
        else:
            times = (field or numeric_field(name, values, self.conventions)).numbers(values)
        _require(name, np.isfinite(times), "--time needs a date or a number in every row.")
        return times


def _require(name: str, fine: np.ndarray, rule: str) -> None:
    if not fine.all():
        raise CellError(name, int(fine.argmin()), rule)


def _ignored_notes(typed_columns: Mapping[str, TypedColumn], roles: Roles) -> Iterator[Note]:
    by_reason: dict[str, list[str]] = {}
    for name, typed in typed_columns.items():
        if typed.ignore_reason and name not in (roles.group, roles.weight):
            by_reason.setdefault(typed.ignore_reason, []).append(repr(name))
    for reason, names in by_reason.items():
        advice = "" if reason in ("as asked", "constant", "empty") else " --type keeps a column."
        yield Note(f"Ignored {first_of(names[:_NAMES_LISTED], len(names))} ({reason}).{advice}")


def read_target(
    name: str,
    values: Values,
    reader: TableReader,
    conventions: Conventions,
    stated_type: str | None,
    task_hint: str | None,
    place: Callable[[int], str],
) -> tuple[Target, np.ndarray, np.ndarray, list[Note]]:
    """The target, its encoded values, a mask of the rows that have none, and the notes."""
    implied = {"numeric": "regression", "categorical": "classification"}
    column = TargetColumn(
        name,
        values,
        reader.options.task or implied.get(stated_type or ""),
        hint=task_hint,
        conventions=conventions,
        from_text=not reader.typed,
    )
    lone = column.singleton_classes()
    typos = [
        f"{quoted(label)} on {place(row)} is like {quoted(meant)}"
        for row, label, meant in lone
        if meant is not None
    ]
    if typos and column.task is None:
        raise InputError(
            f"The target {name!r} seems to have typing errors: {_listed(typos)}. Correct them, "
            "leave their rows out with --missing TEXT, or keep them with --task multiclass."
        )
    target, y = column.encode(reader.options.positive)
    notes = list(_task_notes(target, y, reader.options.positive is not None))
    notes += spelling_notes(name, column.spellings)
    if column.field and column.is_regression:
        notes += parsing_notes(column.field, values)
    if lone:
        listed = _listed([f"{quoted(label)} on {place(row)}" for row, label, _ in lone])
        text = f"A class of one row can hardly be learnt or scored: {listed}."
        notes.append(Note(f"{text} --missing TEXT leaves such a row out.", "warning"))
    if blanks := int(column.blank.sum()):
        text = f"Left out {counted(blanks, 'row')} with a blank or infinite target."
        notes.append(Note(text, "warning" if blanks > len(y) / 20 else "info"))
    return target, y, column.blank, notes


def _listed(phrases: list[str]) -> str:
    return first_of(phrases[:_ROWS_LISTED], len(phrases))


def _task_notes(target: Target, y: np.ndarray, positive_stated: bool) -> Iterator[Note]:
    task = {
        "regression": "regression",
        "binary": "binary classification",
        "multiclass": f"multiclass classification with {len(target.classes):,} classes",
    }[target.task]
    yield Note(f"The task for {target.name!r} is {task}: {target.reason}.")
    if target.task == "binary":
        advice = "" if positive_stated else " --positive chooses the other."
        yield Note(
            f"The positive class is {quoted(target.classes[1])} ({y.mean():.1%} of rows).{advice}"
        )
