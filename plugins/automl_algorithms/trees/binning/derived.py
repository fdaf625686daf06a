"""Derived columns: the intermediate values of features that take more than two columns.

They follow a table's own columns, and each is a `Formula` of earlier ones. So a product of three
numbers is a feature on one derived column. The joint level of several columns is a hash, which a
table turns into a small code. All of it is exact in float64, so ONNX gives the same values.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np

import automl
from automl_algorithms._numba.routines import entry, inline, routine
from automl_algorithms._numba.simd import LANES, count_true, load, store
from automl_algorithms._numba.structs import Doubles, Floats, Int32s, Struct
from automl_algorithms.trees.binning.mapper import (
    BLOCK,
    RATIO,
    UNCROSSED,
    Formula,
    combine,
    iter_chunks,
    make_team,
    n_blocks,
)

#: Further operations: the key of a times the factor, rounded; the key of the keys a and b; and the
#: value of the key a in table number `other`, or the factor if it is not there.
ROUND, JOIN, LOOK_UP = range(RATIO + 1, RATIO + 4)
_KEY_BITS = 30
#: Keys are whole numbers below this. Times either multiplier, they are still exact in float64.
N_KEYS, ROUND_MULTIPLIER, JOIN_MULTIPLIER = 2.0**_KEY_BITS, 2_592_223.0, 3_367_901.0
#: Rounded numbers are clipped to this size, and a missing one counts as the next.
MAX_ROUNDED = 2.0**40 + 2.0**29
_VALUES_PER_CHUNK = 1 << 20
_PREFIX = "derived_"


class KeyTable(NamedTuple):
    """Ascending int32 keys, and a float32 value for each."""

    keys: np.ndarray
    values: np.ndarray


class Step(Struct):
    """A derived column's `Formula`, and for LOOK_UP its table."""

    source: int
    operation: int
    other: int
    factor: float
    #: The search for a key begins at `starts[first_start + (key >> shift)]`.
    first_start: int
    shift: int


class Program(Struct):
    """`DerivedColumns` as kernels read them."""

    steps: Annotated[Any, Step]
    n_steps: int
    #: The tables one after another, each followed by 16 keys that are too large.
    keys: Int32s
    values: Floats
    starts: Int32s


class DerivingJob(Struct):
    """The input and output of `derive_rows`."""

    program: Program
    n_inputs: int
    #: (n_inputs + n_steps, stride), in whole blocks.
    columns: Doubles
    stride: int


@inline
def _wrap(value: float) -> float:
    return value - np.floor(value * (1 / N_KEYS)) * N_KEYS


@routine
def _look_up(program: Program, step: Step, wanted: Doubles, results: Doubles) -> None:
    keys, values, starts = program.keys, program.values, program.starts + step.first_start
    shift, default = step.shift, np.float32(step.factor)
    for row in range(BLOCK):
        key = np.int64(wanted[row]) if 0 <= wanted[row] < N_KEYS else 0
        place, passed = np.int64(starts[key >> shift]), LANES
        while passed == LANES:
            passed = count_true(load(keys + place, LANES) < key)
            place += passed
        value = values[place]
        results[row] = value if keys[place] == key else default


@entry
def derive_rows(job: DerivingJob, block: int, worker: int) -> None:
    """Compute every derived column for one block of rows."""
    program, columns = job.program, job.columns + block * BLOCK
    for index in range(program.n_steps):
        step, results = program.steps[index], columns + (job.n_inputs + index) * job.stride
        a, factor = columns + step.source * job.stride, step.factor
        if step.operation == LOOK_UP:
            _look_up(program, step, a, results)
        elif step.operation == ROUND:
            for row in range(BLOCK):
                rounded = min(max(np.rint(a[row] * factor), -MAX_ROUNDED), MAX_ROUNDED)
                rounded = rounded if a[row] == a[row] else MAX_ROUNDED + 1
                results[row] = _wrap(_wrap(rounded) * ROUND_MULTIPLIER)
        elif step.operation == JOIN:
            b = columns + step.other * job.stride
            for row in range(BLOCK):
                results[row] = _wrap(a[row] * JOIN_MULTIPLIER + b[row])
        else:
            store(results, load(a, BLOCK))
            combine(step.operation, results, columns + step.other * job.stride, factor, BLOCK)


def operands(formula: Formula) -> tuple[int, ...]:
    """Give the columns that a formula reads."""
    is_unary = formula.operation in (UNCROSSED, ROUND, LOOK_UP)
    return (formula.source,) if is_unary else (formula.source, formula.other)


class DerivedColumns:
    """The columns that follow a table's own. It only grows, so their numbers stay valid.

    Parameters
    ----------
    n_inputs : int
        The number of columns in the table.
    steps : iterable of Formula
    tables : iterable of KeyTable
    """

    def __init__(
        self, n_inputs: int, steps: Iterable[Formula] = (), tables: Iterable[KeyTable] = ()
    ) -> None:
        self.n_inputs, self.steps, self.tables = n_inputs, list(steps), list(tables)
        self._numbers = {step: n_inputs + index for index, step in enumerate(self.steps)}

    @property
    def n_columns(self) -> int:
        return self.n_inputs + len(self.steps)

    def copy(self) -> "DerivedColumns":
        """Make a copy that can grow on its own."""
        return DerivedColumns(self.n_inputs, self.steps, self.tables)

    def add(self, step: Formula) -> int:
        """Give the number of the column with this formula, which is added if it is new."""
        if step not in self._numbers:
            self._numbers[step] = self.n_columns
            self.steps.append(step)
            vars(self).pop("_program", None)
        return self._numbers[step]

    def add_table(self, key: int, table: KeyTable, default: float) -> int:
        """Add a column that looks up the column `key` in a table, and give its number."""
        self.tables.append(table)
        return self.add(Formula(key, LOOK_UP, len(self.tables) - 1, float(np.float32(default))))

    def _reached(self, columns: Iterable[int]) -> list[int]:
        reached, waiting = set(), set(columns)
        while waiting:
            reached |= waiting
            steps = (self.steps[c - self.n_inputs] for c in waiting if c >= self.n_inputs)
            waiting = {column for step in steps for column in operands(step)} - reached
        return sorted(reached)

    def inputs_of(self, formula: Formula) -> list[int]:
        """Give the table's own columns on which a formula depends."""
        return [column for column in self._reached(operands(formula)) if column < self.n_inputs]

    def select(self, columns: Iterable[int]) -> tuple["DerivedColumns", np.ndarray]:
        """Keep what some columns need.

        Parameters
        ----------
        columns : iterable of int

        Returns
        -------
        DerivedColumns
        ndarray of shape (n_columns,), int32
            The new number of each column that was kept.
        """
        kept, numbers = DerivedColumns(self.n_inputs), list(range(self.n_columns))
        for column in self._reached(columns):
            if column < self.n_inputs:
                continue
            source, operation, other, factor = self.steps[column - self.n_inputs]
            if operation == LOOK_UP:
                numbers[column] = kept.add_table(numbers[source], self.tables[other], factor)
            else:
                step = Formula(numbers[source], operation, numbers[other], factor)
                numbers[column] = kept.add(step)
        return kept, np.array(numbers, np.int32)

    @cached_property
    def _program(self) -> Program:
        keys, values, starts = (
            [np.empty(0, np.int32)],
            [np.empty(0, np.float32)],
            [np.zeros(1, int)],
        )
        places, n_keys, n_starts = [], 0, 1
        for table in self.tables:
            shift = _KEY_BITS - (len(table.keys) // 4).bit_length()
            sizes = np.bincount(table.keys >> shift, minlength=1 << (_KEY_BITS - shift))
            starts.append(n_keys + np.cumsum(sizes) - sizes)
            keys += [table.keys, np.full(LANES, N_KEYS, np.int32)]
            values += [table.values, np.zeros(LANES, np.float32)]
            places.append((n_starts, shift))
            n_keys, n_starts = n_keys + len(table.keys) + LANES, n_starts + len(sizes)
        steps = [(*s, *(places[s.other] if s.operation == LOOK_UP else (0, 0))) for s in self.steps]
        return Program(
            steps=np.array(steps, Step.dtype),
            n_steps=len(steps),
            keys=np.concatenate(keys),
            values=np.concatenate(values),
            starts=np.concatenate(starts).astype(np.int32),
        )

    def extend(self, table: automl.Table, threads: int) -> automl.Table:
        """Give an in-memory table with the derived columns after its own."""
        if not self.steps:
            return table
        n_rows = table.n_rows
        # An odd number of cache lines keeps the columns of a block in different cache sets.
        columns = np.empty((self.n_columns, n_blocks(n_rows) * BLOCK + 8))
        columns[: self.n_inputs, :n_rows], columns[: self.n_inputs, n_rows:] = table.dense().T, 0
        job = DerivingJob(
            program=self._program,
            n_inputs=self.n_inputs,
            columns=columns,
            stride=columns.shape[1],
        )
        make_team(n_rows * len(self.steps), threads).run(derive_rows, job, n_blocks(n_rows))
        names = table.columns + (automl.Column(""),) * len(self.steps)
        return automl.Table.from_array(columns[:, :n_rows].T, names)

    def chunks(self, table: automl.Table, threads: int) -> Iterator[automl.Table]:
        """Extend a table, a few rows at a time. Without derived columns, it stays whole."""
        if not self.steps:
            return iter([table])
        max_rows = BLOCK * max(_VALUES_PER_CHUNK // (self.n_columns * BLOCK), threads)
        return (self.extend(chunk, threads) for chunk in iter_chunks(table, max_rows))

    def keys(self, table: automl.Table, columns: Sequence[int]) -> np.ndarray:
        """Compute some columns of keys, as (columns, rows) of int32."""
        keys, start = np.empty((len(columns), table.n_rows), np.int32), 0
        needed, numbers = self.select(columns)
        for chunk in needed.chunks(table, 1) if columns else ():
            keys[:, start : start + chunk.n_rows] = chunk.dense().T[numbers[list(columns)]]
            start += chunk.n_rows
        return keys

    def arrays(self) -> dict[str, np.ndarray]:
        """Give the arrays to save, by name. There are none without derived columns."""
        if not self.steps:
            return {}
        empty = KeyTable(np.empty(0, np.int32), np.empty(0, np.float32))
        keys, values = map(np.concatenate, zip(empty, *self.tables, strict=True))
        arrays: dict[str, np.ndarray] = {
            "steps": np.array([step[:3] for step in self.steps], np.int32),
            "factors": np.array([step.factor for step in self.steps], np.float64),
            "sizes": np.array([len(table.keys) for table in self.tables], np.int64),
            "keys": keys,
            "values": values,
        }
        return {_PREFIX + name: array for name, array in arrays.items()}

    @classmethod
    def restore(cls, n_inputs: int, arrays: Mapping[str, np.ndarray]) -> "DerivedColumns":
        """Read what `arrays` gave, and raise ValueError at any index that leads astray."""
        if not any(name.startswith(_PREFIX) for name in arrays):
            return cls(n_inputs)
        dtypes = {"steps": "i4", "factors": "f8", "sizes": "i8", "keys": "i4", "values": "f4"}
        numbers, factors, sizes, keys, values = (
            arrays[_PREFIX + name].astype(dtype, casting="equiv") for name, dtype in dtypes.items()
        )
        is_sound = numbers.shape == (*factors.shape, 3) and factors.ndim == sizes.ndim == 1
        is_sound &= keys.shape == values.shape == (sizes.sum(),) and bool((sizes >= 0).all())
        if is_sound:
            rows = zip(numbers.tolist(), factors.tolist(), strict=True)
            steps = [Formula._make([*row, factor]) for row, factor in rows]
            parts = (np.split(array, np.cumsum(sizes))[:-1] for array in (keys, values))
            derived = cls(n_inputs, steps, map(KeyTable, *parts))
            if derived._is_sound():
                return derived
        raise ValueError("its derived columns do not fit the rest")

    def _is_sound(self) -> bool:
        return all(
            UNCROSSED < step.operation <= LOOK_UP
            and 0 <= step.source < column
            and 0 <= step.other < (len(self.tables) if step.operation == LOOK_UP else column)
            for column, step in enumerate(self.steps, self.n_inputs)
        ) and all(
            (np.diff(keys, prepend=-1, append=int(N_KEYS)) > 0).all() for keys, _ in self.tables
        )
