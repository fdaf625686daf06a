"""Raw columns as NumPy arrays, factorized labels or Arrow text, and the base of the parsers."""

from __future__ import annotations

import itertools
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, TypeAlias, TypeGuard, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from automl.errors import InputError

#: What stands for "no value" in any column, in lower case.
BLANKS = frozenset(
    {"", "?", "na", "n/a", "n.a.", "nan", "nat", "null", "<na>", "\\n", "#n/a", "#na"}
    | {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
#: Among numbers and dates these say the same. Among words they are levels.
BLANKS_AMONG_NUMBERS = BLANKS | {"none", "nil", "missing", "unknown", "-", "--", ".", ".."}
BLANKS_AMONG_NUMBERS |= {"\N{EN DASH}", "\N{EM DASH}", "...", ":"}
# Eurostat says with a flag why a value is missing.
BLANKS_AMONG_NUMBERS |= {f": {flag}" for flag in (*"bcdemnpuz", "bc", "bu", "cd", "cu", "du", "@c")}
#: From here on, a float cannot tell neighbouring whole numbers apart.
MAX_EXACT = 2**53
#: The unit of a column of durations, whose numbers are seconds.
DURATION = "duration"

_MAX_ROWS_AS_OBJECTS, _MAX_COPIED_VALUES = 16, 1 << 18
#: The dtypes whose arrays are `Values` as they are.
_PLAIN_NUMBERS = np.typecodes["AllInteger"] + "fd"
#: Selecting columns by position takes as long as making this many Series in turn.
_SERIES_PER_SELECTION = 5
_COUNTED_AT_ONCE = 1 << 17
_WHOLE_WITH_POINT = re.compile(r"(-?\d+)\.0+")
_THREE_DECIMALS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_INVISIBLE = dict.fromkeys([0, 0x200B, 0xFEFF])

Convention = TypeVar("Convention")
_MAX_WORDS = 100


@dataclass(frozen=True, eq=False)
class Factorized:
    """Each cell as a position in `labels`, or -1 if it is empty."""

    labels: list[Any]
    codes: np.ndarray
    #: Whether the source has these as its categories, so that no two are the same thing.
    declared: bool = False

    def __len__(self) -> int:
        return len(self.codes)

    def counts(self) -> np.ndarray:
        return self._counts.copy()

    @cached_property
    def _counts(self) -> np.ndarray:
        counts = np.zeros(len(self.labels) + 1, np.int64)
        for start in range(0, len(self), _COUNTED_AT_ONCE):  # bincount widens what it is given
            codes = self.codes[start : start + _COUNTED_AT_ONCE].astype(np.intp)
            counts += np.bincount(codes + 1, minlength=len(counts))
        return counts[1:]


#: Numbers, booleans or datetime64 in NumPy; categories; or text in Arrow. The metadata of a NumPy
#: dtype says that its dates are instants with a zone, or that its numbers are durations.
Values: TypeAlias = "np.ndarray | Factorized | pa.ChunkedArray"


class CellError(InputError):
    """A cell that cannot be read. The reader replaces the row number by a line number."""

    def __init__(self, column: str, row: int, problem: str) -> None:
        super().__init__(column, row, problem)
        self.column, self.row, self.problem = column, row, problem

    def at(self, place: str) -> str:
        return f"{place}, column {self.column!r}: {self.problem}"

    def __str__(self) -> str:
        return self.at(f"Row {self.row + 1}")


def as_values(column: Any) -> Values:
    """A pandas, NumPy or Arrow column, or a list. Numbers with no gaps are not copied."""
    if isinstance(column, np.ndarray):
        return _from_numpy(np.asarray(column))
    if isinstance(column, Factorized):
        return column
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return _from_arrow(column)
    if not hasattr(column, "dtype"):
        return _from_objects(column)
    if isinstance(column.dtype, np.dtype):
        return _from_numpy(np.asarray(column))
    if column.dtype.name == "category":
        categorical = getattr(column, "array", column)
        return Factorized(categorical.categories.tolist(), categorical.codes, declared=True)
    if column.dtype.name.startswith("period"):
        return _from_objects(column.astype(str))
    return _from_objects(getattr(column, "array", column))


def as_array(values: Any) -> np.ndarray:
    array = np.asarray(values)
    # NumPy would turn the numbers and NaNs of a mixed list into text.
    is_mixed = array.dtype.kind == "U" and isinstance(values, list | tuple)
    return np.array(values, dtype=object) if is_mixed else array


def is_frame(X: Any) -> bool:
    return hasattr(X, "iloc") and X.ndim == 2


def frame_values(frame: Any, dtypes: Sequence[Any] | None = None) -> Iterator[Values]:
    """Each column of a DataFrame. `dtypes` are the frame's, if the caller has them already.

    Making a Series takes longer than predicting a row. So a few rows are converted all at once,
    and so are neighbouring columns of one numeric dtype, as long as that could copy only little.
    """
    n_rows, stop, objects = len(frame), 0, None
    groups = itertools.groupby(frame.dtypes.tolist() if dtypes is None else dtypes, _dtype_key)
    runs = [(first, 1 + len(others)) for _, (first, *others) in groups]
    if n_rows > _MAX_ROWS_AS_OBJECTS and frame.shape[1] <= _SERIES_PER_SELECTION * len(runs):
        yield from (as_values(column) for _, column in frame.items())
        return
    for dtype, length in runs:
        start, stop = stop, stop + length
        is_numeric = isinstance(dtype, np.dtype) and dtype.char in _PLAIN_NUMBERS
        if n_rows <= _MAX_ROWS_AS_OBJECTS and (is_numeric or _is_arrow_text(dtype)):
            objects = frame.to_numpy(object).T if objects is None else objects
            cells = objects[start:stop]
            yield from cells.astype(dtype, order="C") if is_numeric else map(_from_strings, cells)
        elif is_numeric and stop - start > 3 and n_rows * (stop - start) <= _MAX_COPIED_VALUES:
            # A slice would also build a hash table of the columns' names.
            yield from frame.take(np.arange(start, stop), axis=1).to_numpy().T
        else:
            columns = (frame.iloc(axis=1)[place] for place in range(start, stop))
            yield from (cells.to_numpy() if is_numeric else as_values(cells) for cells in columns)


def _dtype_key(dtype: Any) -> Any:
    """A key that groups equal dtypes. Comparing a categorical one would print all its levels."""
    return () if hasattr(dtype, "categories") else (dtype.kind, dtype)


def _is_arrow_text(dtype: Any) -> bool:
    return dtype.type is str and getattr(dtype, "storage", None) == "pyarrow"


def _from_strings(cells: np.ndarray) -> pa.ChunkedArray:
    return pa.chunked_array([pa.array(cells, pa.large_string(), from_pandas=True)])


def is_plain_numbers(values: Values) -> TypeGuard[np.ndarray]:
    """Whether these are numbers already, and not booleans, dates or durations."""
    return type(values) is np.ndarray and values.dtype.kind in "iuf" and not values.dtype.metadata


def _from_numpy(array: np.ndarray) -> Values:
    if array.dtype.kind == "c":
        raise InputError("Complex data not supported.")
    if array.dtype.kind == "m":
        return _tagged(array / np.timedelta64(1, "s"), unit=DURATION)
    if array.dtype.kind == "f" and array.dtype not in (np.float32, np.float64):
        return array.astype(np.float64)
    return array if array.dtype.kind in "biufM" else _from_objects(array)


def _tagged(array: np.ndarray, **tags: str) -> np.ndarray:
    return array.view(np.dtype(array.dtype.str, metadata=tags))


def with_zone(utc: np.ndarray, zone: str) -> np.ndarray:
    return _tagged(utc, zone=zone)


def zone_of(dates: np.ndarray) -> str | None:
    tags = dates.dtype.metadata
    return tags.get("zone") if tags else None


def is_durations(values: Values) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.metadata == {"unit": DURATION}


def has_long_integers(numbers: np.ndarray) -> bool:
    """Whether some are too large for a float to hold every digit."""
    return bool((numbers >= MAX_EXACT).any() or (numbers <= -MAX_EXACT).any())


def _from_objects(cells: Any) -> Values:
    try:
        array = pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):  # cells of several types
        return _as_text_array(cells)
    except UnicodeEncodeError:  # half of an emoji, in text that was cut short
        return _as_text_array(cell_text(cell).encode(errors="ignore") for cell in cells)
    # Arrow would give every cell the zone of the first.
    if pa.types.is_timestamp(array.type) and getattr(cells, "dtype", np.dtype("O")).kind == "O":
        filled = itertools.compress(cells, np.asarray(array.is_valid()))
        if len({str(getattr(cell, "tzinfo", None)) for cell in filled}) > 1:
            return _as_text_array(cells)
    return _from_arrow(array)


def _from_arrow(array: pa.Array | pa.ChunkedArray) -> Values:
    kind = array.type
    if isinstance(array, pa.Array):
        array = pa.chunked_array([array])
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return array
    if pa.types.is_dictionary(kind):
        whole = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
        return replace(factorize(whole), declared=True)
    if pa.types.is_timestamp(kind) and kind.tz:
        return with_zone(array.to_numpy(), kind.tz)
    may_be_rounded = (pa.types.is_integer(kind) and array.null_count) or (
        pa.types.is_decimal(kind) and kind.scale == 0
    )
    if may_be_rounded and has_long_integers(array.cast(pa.float64(), safe=False).to_numpy()):
        # Values that repeat are codes. Others may be numbers, which text can still become.
        factorized = factorize(array)
        return (
            factorized if len(factorized.labels) <= len(factorized) / 2 else array.cast(pa.string())
        )
    if pa.types.is_boolean(kind) and array.null_count:
        return factorize(array)
    if pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return array.cast(pa.float64()).to_numpy()
    if pa.types.is_time(kind) or pa.types.is_string_view(kind):
        return array.cast(pa.string())
    if pa.types.is_primitive(kind):
        return _from_numpy(array.to_numpy())
    return _as_text_array(array.to_pylist())


def _from_dictionary(array: pa.DictionaryArray) -> Factorized:
    return Factorized(
        array.dictionary.to_pylist(),
        (array.indices.fill_null(-1) if array.null_count else array.indices).to_numpy(),
    )


def _as_text_array(cells: Iterable[Any]) -> pa.ChunkedArray:
    return pa.chunked_array([[cell_text(cell) for cell in cells]], pa.string())


def cell_text(cell: Any) -> str:
    """A typed cell as text that can be read in one way only."""
    if cell is None:
        return ""
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, float):
        text = str(cell).removesuffix(".0")
        # A fourth decimal keeps 1.234 from being taken for a thousand and more.
        return text + "0" if _THREE_DECIMALS.fullmatch(text) else text
    return str(cell)


def is_text(values: Values) -> bool:
    return isinstance(values, pa.ChunkedArray)


def is_dates(values: Values) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind == "M"


def as_text(values: Values) -> pa.ChunkedArray:
    if is_text(values):
        return values
    factorized = factorize(values)
    return _as_text_array(factorized.labels).take(
        pa.array(factorized.codes, mask=factorized.codes < 0)
    )


def factorize(values: Values | pa.Array) -> Factorized:
    if isinstance(values, Factorized):
        return values
    if isinstance(values, pa.DictionaryArray):
        return _from_dictionary(values)
    if len(values) <= _MAX_ROWS_AS_OBJECTS and _holds_strings(values):
        places: dict[str, int] = {}  # Arrow takes longer to start than this to finish
        cells = values.to_pylist()
        codes = [-1 if cell is None else places.setdefault(cell, len(places)) for cell in cells]
        return Factorized(list(places), np.array(codes, np.int32))
    array = pa.array(values, from_pandas=True) if isinstance(values, np.ndarray) else values
    return _from_dictionary(dictionary_encoded(array))


def _holds_strings(values: Any) -> TypeGuard[pa.ChunkedArray]:
    return is_text(values) and values.type in (pa.large_string(), pa.string())


def dictionary_encoded(array: pa.Array | pa.ChunkedArray) -> pa.DictionaryArray:
    is_one_chunk = isinstance(array, pa.ChunkedArray) and array.num_chunks == 1
    encoded = (array.chunk(0) if is_one_chunk else array).dictionary_encode()
    return encoded if isinstance(encoded, pa.Array) else encoded.combine_chunks()


def spellings(text: pa.ChunkedArray, zero: str = "") -> tuple[pa.Array, np.ndarray]:
    """The distinct cells, trimmed and in plain characters, and each row's position in them.

    Cells that match the pattern `zero` before they are trimmed become 0.
    """
    encoded = text.fill_null("").dictionary_encode().combine_chunks()
    distinct = encoded.dictionary.cast(pa.string())
    if not pc.all(pc.string_is_ascii(distinct), min_count=0).as_py():
        distinct = pc.utf8_normalize(distinct, "NFKC")
    if zero and pc.any(pc.match_substring(distinct, "-")).as_py():
        distinct = pc.replace_substring_regex(distinct, zero, "0")
    return pc.utf8_trim(distinct, " \t\r\n\0"), encoded.indices.to_numpy()


def take(values: Values, rows: np.ndarray) -> Values:
    if isinstance(values, Factorized):
        return replace(values, codes=values.codes[rows])
    return values.take(rows)


def matches(text: pa.Array | pa.ChunkedArray, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def is_among(text: pa.Array | pa.ChunkedArray, words: Collection[str]) -> np.ndarray:
    return np.asarray(pc.is_in(pc.utf8_lower(text), pa.array(list(words), text.type)))


def without(values: Values, markers: Collection[str]) -> Values:
    """`values` with the cells that the user calls missing made empty."""
    if not markers:
        return values
    if isinstance(values, np.ndarray) and is_dates(values):
        days = pc.strptime(pa.array(list(markers)), "%Y-%m-%d", "s", error_is_null=True)
        marked = np.isin(values.astype("datetime64[D]"), np.asarray(days))
        return np.where(marked, np.array("NaT", values.dtype), values).view(values.dtype)
    if isinstance(values, np.ndarray):
        marked = np.zeros(len(values), bool)
        for number in {as_number(marker) for marker in markers} - {None}:
            marked |= values == number
        if not marked.any():
            return values
        if values.dtype.kind in "iu":
            return _from_arrow(pa.array(values, mask=marked))
        blanked = np.where(marked, np.nan, values)
        return blanked.view(values.dtype) if is_durations(values) else blanked
    keys, factorized = {normalize_label(marker) for marker in markers}, factorize(values)
    marked = np.array([normalize_label(label) in keys for label in factorized.labels] + [False])[
        factorized.codes
    ]
    if isinstance(values, Factorized):
        return replace(factorized, codes=np.where(marked, -1, factorized.codes))
    return pc.if_else(marked, None, values)


def as_number(text: str) -> float | None:
    """A whole number comes back as an int, with every digit."""
    try:
        return int(text)
    except ValueError:
        return as_float(text)


def as_float(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def clean_label(label: Any) -> str:
    """A label without stray spaces or invisible characters."""
    text = label if isinstance(label, str) else str(label)
    if not text.isprintable():
        text = text.translate(_INVISIBLE)
    return " ".join(unicodedata.normalize("NFC", text).split())


def normalize_label(label: Any) -> str:
    """What all spellings of one name or label share: `Yes` and `yes `, or 2 and `2.0`."""
    text = unicodedata.normalize("NFKC", clean_label(label)).casefold()
    whole = text.endswith("0") and _WHOLE_WITH_POINT.fullmatch(text)
    return whole[1] if whole else text


def quoted(cell: Any) -> str:
    """A cell for a one-line message."""
    text = str(cell)
    return repr(text if len(text) <= 40 else text[:37] + "...")


def count_blanks(values: Values) -> int:
    if isinstance(values, np.ndarray):
        return int(np.isnan(values).sum())
    factorized = factorize(values)
    blank = [
        isinstance(label, str) and label.strip().lower() in BLANKS for label in factorized.labels
    ]
    return int(np.count_nonzero(np.array([*blank, True]).take(factorized.codes)))


class Parser(ABC, Generic[Convention]):
    """Each distinct cell of a column, read by each of two conventions."""

    def __init__(self, text: pa.ChunkedArray, zero: str = "") -> None:
        self.cells, self.rows = spellings(text, zero)
        self.blank = is_among(self.cells, BLANKS_AMONG_NUMBERS)
        self.has_digit = matches(self.cells, r"\d") & ~self.blank
        self.by_convention = self._read_both_ways()
        first, second = self.by_convention.values()
        self.either = np.where(np.isnan(first), second, first)
        self.is_value = ~np.isnan(self.either)
        self.ambiguous = ~np.isnan(first) & ~np.isnan(second) & (first != second)

    @abstractmethod
    def _read_both_ways(self) -> dict[Convention, np.ndarray]:
        """A number for each of `cells`, or NaN where a convention cannot read it."""

    def proven(self) -> set[Convention]:
        """The conventions without which some cell could not be read."""
        others = reversed(self.by_convention.values())
        return {
            convention
            for convention, other in zip(self.by_convention, others, strict=True)
            if (self.is_value & np.isnan(other)).any()
        }

    def words(self) -> tuple[str, ...]:
        """The cells that are read as missing, though they are no usual blanks."""
        words = self.cells.filter(~(self.is_value | self.blank | self.has_digit))
        return tuple(sorted(pc.utf8_lower(words).unique()[:_MAX_WORDS].to_pylist()))

    def _matching(
        self, cells: pa.Array, patterns: Iterable[str], needed: str = ""
    ) -> Iterator[tuple[np.ndarray, dict[str, pa.Array]]]:
        """For each pattern, the cells that it is the first to match, and its groups by name."""
        unread = np.flatnonzero(self.has_digit & matches(cells, needed))
        for pattern in patterns:
            if not len(unread):
                break
            found = pc.extract_regex(cells.take(unread), pattern)
            if (matched := np.asarray(found.is_valid())).any():
                groups = found.filter(matched).flatten()
                names = (group.name for group in found.type)
                yield unread[matched], dict(zip(names, groups, strict=True))
                unread = unread[~matched]

    def _refuse(self, name: str, faulty: np.ndarray, problem: str) -> None:
        if faulty.any():
            row = int(faulty[self.rows].argmax())
            raise CellError(name, row, f"{quoted(self.cells[self.rows[row]])} {problem}")
