"""Rows to learn from or validate on, with a cache for what every trial shares."""

from __future__ import annotations

import mmap
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any, Literal, TypeVar

import numpy as np

from automl.contract.objective import Objective
from automl.contract.table import Table

Task = Literal["regression", "binary", "multiclass"]
TASKS: tuple[Task, ...] = ("regression", "binary", "multiclass")
T = TypeVar("T")


@dataclass(eq=False)
class _Entry:
    #: The value alone in a tuple, which is empty once a `CacheLimit` has dropped it.
    held: tuple[Any, ...]
    own_seconds: float
    needs: frozenset[_Entry]


class Stopwatch:
    """Times a block as if every cached value that it uses had been made inside it."""

    def __init__(self) -> None:
        self.used: set[_Entry] = set()
        self.making_seconds = 0.0
        self.own_seconds = 0.0

    @property
    def seconds(self) -> float:
        return self.own_seconds + sum(entry.own_seconds for entry in self.used)

    @contextmanager
    def running(self) -> Iterator[None]:
        token, began = _stopwatch.set(self), time.perf_counter()
        try:
            yield
        finally:
            self.own_seconds = time.perf_counter() - began - self.making_seconds
            _stopwatch.reset(token)


_stopwatch: ContextVar[Stopwatch | None] = ContextVar("stopwatch", default=None)


@contextmanager
def untimed() -> Iterator[None]:
    """Keep a block off the running stopwatch."""
    caller, began = _stopwatch.get(), time.perf_counter()
    with Stopwatch().running():
        yield
    if caller:
        caller.making_seconds += time.perf_counter() - began


class CacheLimit:
    """Bounds the arrays that fits cache on their folds, by dropping the least recently used.

    What a running fit has used is kept, however large, so that no fit computes a value twice.
    """

    def __init__(self, max_bytes: float) -> None:
        self.max_bytes, self._lock = max_bytes, threading.Lock()
        #: In the order of their last use. Weak, because a fold's entries end with it.
        self._sizes: weakref.WeakKeyDictionary[_Entry, int] = weakref.WeakKeyDictionary()
        self._in_use: dict[object, set[_Entry]] = {}

    @contextmanager
    def fitting(self) -> Iterator[None]:
        """Count what the block caches against the limit."""
        token = _fit.set((self, fit := object()))
        with self._lock:
            self._in_use[fit] = set()
        try:
            yield
        finally:
            _fit.reset(token)
            with self._lock:
                del self._in_use[fit]

    def note_use(self, fit: object, entry: _Entry, value: Any, fold: Fold) -> None:
        """Make an entry the most recently used, and drop others if it is new."""
        with self._lock:
            self._in_use[fit].add(entry)
            if (size := self._sizes.pop(entry, None)) is not None:
                self._sizes[entry] = size
                return
            self._sizes[entry] = _array_bytes(value, besides=fold)
        self.trim()

    def trim(self) -> None:
        """Drop values until the rest fit, or are all in use."""
        with self._lock:
            sizes = list(self._sizes.items())
            excess = sum(size for _, size in sizes) - self.max_bytes
            for entry, size in sizes:
                if excess > 0 and size and not any(entry in s for s in self._in_use.values()):
                    entry.held, excess = (), excess - self._sizes.pop(entry)


_fit: ContextVar[tuple[CacheLimit, object] | None] = ContextVar("fit", default=None)


def _array_bytes(value: Any, besides: Fold) -> int:
    """The memory of the NumPy arrays that a value holds, less a fold's own and mapped ones."""
    seen: set[int] = set()

    def count(item: Any) -> int:
        if id(item) in seen or callable(item):
            return 0
        seen.add(id(item))
        if isinstance(item, np.ndarray):
            is_view = isinstance(item.base, np.ndarray | mmap.mmap)
            return count(item.base) if is_view else item.nbytes
        if isinstance(item, Fold):  # its cached values are counted by themselves
            return sum(map(count, (item.table.cells, item.target, item.weights)))
        if isinstance(item, Table):
            return count(item.cells)
        if isinstance(item, tuple | list):
            return sum(map(count, item))
        fields = item if isinstance(item, dict) else getattr(item, "__dict__", {})
        return 0 if isinstance(item, ModuleType) else sum(map(count, list(fields.values())))

    count(besides)
    return count(value)


@dataclass(frozen=True, eq=False)
class Fold:
    """Rows to train or validate on: features, target and weights. Treat every array as read-only.

    Parameters
    ----------
    table : Table
        The features.
    target : ndarray of shape (rows,)
        float64 for regression, and otherwise int32 class numbers below `n_classes`. Class 1 of a
        binary task is the positive one. A class may have no row in a fold.
    task : {"regression", "binary", "multiclass"}
        What is predicted.
    n_classes : int, default 0
        The number of classes in the whole table, or 0 for regression.
    weights : ndarray of shape (rows,), optional
        Non-negative float64 sample weights. None means that all rows weigh the same.
    objective : Objective, optional
        What to minimise. Its loss is one of `Algorithm.losses`. By default it is the task's.

    Attributes
    ----------
    parts : list of Fold
        Disjoint folds that together hold these rows, or an empty list. The inner folds of a
        search share them, so a sum that is cached on each part is computed only once.

    Examples
    --------
    >>> import automl, numpy as np
    >>> table = automl.Table.from_array(np.array([[1.0], [2.0], [3.0]]))
    >>> fold = automl.Fold(table, np.array([0, 1, 1], np.int32), "binary", n_classes=2)
    >>> fold.cached("my_plugin counts", lambda: np.bincount(fold.target))
    array([1, 2])
    """

    table: Table
    target: np.ndarray
    task: Task
    n_classes: int = 0
    weights: np.ndarray | None = None
    objective: Objective = None  # type: ignore[assignment]
    parts: list[Fold] = field(default_factory=list, init=False, repr=False)
    _cache: dict[Hashable, _Entry] = field(default_factory=dict, init=False, repr=False)
    _lock: threading.RLock = field(default_factory=threading.RLock, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.objective is None:
            object.__setattr__(self, "objective", Objective.default(self.task))

    def take(self, rows: np.ndarray) -> Fold:
        """Select rows.

        Parameters
        ----------
        rows : ndarray of int
            Their positions.

        Returns
        -------
        Fold
            A new fold, with an empty cache and no `parts`.
        """
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, table=self.table.take(rows), target=self.target[rows], weights=weights)

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """Compute a value once for all the trials and algorithms that use this fold.

        The time that it took is added to the fit time of each trial that uses it. When a search's
        caches are full, a value that no running fit has used may be dropped, and made again later.

        Parameters
        ----------
        key : hashable
            Identifies the value. All algorithms share the keys, so include your plugin's name.
        make : callable
            Computes the value, which must depend only on the fold and the key.

        Returns
        -------
        object
            What ``make()`` returned. It is shared, so never change it.
        """
        began, (limit, fit) = time.perf_counter(), _fit.get() or (None, None)
        with self._lock:
            entry = self._cache.get(key)
            held = entry.held if entry else ()
            if entry is None or not held:
                if limit:
                    limit.trim()  # an earlier fit may have left more than the limit
                making = Stopwatch()
                with making.running():
                    held = (make(),)
                entry = entry or _Entry(held, making.own_seconds, frozenset(making.used))
                self._cache[key], entry.held = entry, held
        if limit:
            limit.note_use(fit, entry, held[0], self)
        if caller := _stopwatch.get():
            caller.used |= entry.needs | {entry}
            caller.making_seconds += time.perf_counter() - began
        return held[0]

    def held_out_rows(self, seed: int, share: float = 0.1) -> np.ndarray:
        """Choose rows for early stopping, in a fit that is given no validation fold.

        Parameters
        ----------
        seed : int
            Decides which rows are chosen.
        share : float, default 0.1
            The fraction of each class to hold out, rounded down. Rows of weight 0 are never chosen.

        Returns
        -------
        ndarray of bool, shape (rows,)
            True for the held-out rows. A tiny fold may have none.
        """
        order = np.random.default_rng(seed).permutation(len(self.target))
        if self.weights is not None:
            order = order[self.weights[order] > 0]
        strata = [order]
        if self.n_classes:
            order = order[np.argsort(self.target[order], kind="stable")]
            strata = np.split(order, np.cumsum(np.bincount(self.target[order]))[:-1])
        held_out = np.zeros(len(self.target), bool)
        for rows in strata:
            held_out[rows[: int(len(rows) * share)]] = True
        return held_out
