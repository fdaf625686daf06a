"""A table made ready for a search: features, target, and what constrains its splits."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from automl.contract.fold import Task
from automl.contract.table import Table
from automl.tables.options import Note

if TYPE_CHECKING:
    from automl.tables.frames import LoadedFrame
    from automl.tables.schema import Schema
    from automl.tables.target import Target
    from automl.tables.types.values import Values


class SourceRows(NamedTuple):
    """The rows of a table as it was read, which given splits refer to."""

    #: False for those that were left out, for a blank target or as totals.
    is_kept: np.ndarray
    #: The raw column of groups, if one was named.
    groups: Values | None


#: Why a table has identical rows. Copies are "pasted" or "oversampled". Natural repeats are
#: "coincidental" if its columns are coarse, "recurring" if some rows are much commoner than others,
#: and "given" if the user's splits put them on both sides.
Duplicates = Literal["pasted", "oversampled", "coincidental", "recurring", "given"]

#: What a row is to one given split.
TEST, TRAIN, UNUSED = 0, 1, 2


class GivenSplits(NamedTuple):
    """The user's outer splits. Split `s` is fold `s % n_folds` of its repeat."""

    #: int8 of shape (n_splits, n_rows): `TEST`, `TRAIN` or `UNUSED`.
    roles: np.ndarray
    n_folds: int


@dataclass(frozen=True, eq=False)
class Problem:
    """A typed table with its target, and what constrains its splits. `loading` builds it.

    Attributes
    ----------
    table : Table
        The features.
    y : ndarray of shape (n_rows,)
        int32 class numbers, or float64 regression targets.
    schema : Schema
        How raw columns became `table`.
    target : Target
    weights, groups, times : ndarray of shape (n_rows,), optional
        Sample weights, integer group codes, and numbers that order the rows.
    notes : tuple of Note
        What the user should know of the data.
    """

    table: Table
    y: np.ndarray
    schema: Schema
    target: Target
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    notes: tuple[Note, ...] = ()
    #: Whether `groups` come from a repeated id, and not from the user.
    groups_inferred: bool = False
    #: None if it is not known.
    duplicates: Duplicates | None = None
    #: By raw column, those of `notes` that name a likely leak.
    leaks: Mapping[str, Note] = field(default_factory=dict)
    #: "random" if the user asked for random folds.
    split: str | None = None
    #: Until the split is chosen: the columns that could shape it, features or not; those of them
    #: that are dates, in days; and those whose type the user stated.
    raw: Mapping[str, Values] = field(default_factory=dict)
    dates: Mapping[str, np.ndarray] = field(default_factory=dict)
    typed: Collection[str] = ()
    source_rows: SourceRows | None = None
    given_splits: GivenSplits | None = None
    #: The original columns and target, if an estimator needs them.
    frame: LoadedFrame | None = None

    @property
    def task(self) -> Task:
        return self.target.task

    @property
    def n_classes(self) -> int:
        return len(self.target.classes)
