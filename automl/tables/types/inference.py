"""Infers whether a raw column holds numbers, dates or labels."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from automl.tables.types.dates import (
    DateParser,
    find_zone,
    iso_dates,
    iso_timestamps,
    useful_features,
    usual_last_year,
)
from automl.tables.types.fields import (
    CategoricalField,
    DateField,
    Field,
    NumericField,
    label_counts,
)
from automl.tables.types.labels import canonical_labels
from automl.tables.types.numbers import (
    ACCOUNTING_ZERO,
    DurationParser,
    NumberFormat,
    NumberParser,
    rounded_numbers,
)
from automl.tables.types.text import infer_text
from automl.tables.types.values import (
    BLANKS_AMONG_NUMBERS,
    DURATION,
    Factorized,
    Parser,
    Values,
    as_text,
    factorize,
    has_long_integers,
    is_among,
    is_dates,
    is_durations,
    is_text,
    matches,
)

#: Takes a column's name, and what `canonical_labels` gives for it.
OnLabels = Callable[[str, Mapping[Any, Any]], None]

#: The share of filled cells that makes a column one of numbers or dates, whatever the rest is.
_CLEAR_MAJORITY = 0.9
#: So few distinct numbers lose little as levels, as in 0, 1, 2, 3+.
_FEW_NUMBERS = 10
_SAMPLED_CELLS = 500
_MAX_UNITS = 6
_SERIALS_1927_TO_2064, SERIALS_2000_TO_2040 = (10_000, 60_000), (36_526, 51_136)
_DATE_NAME = re.compile(
    r"(?<!up)(?<!di)(?<! to )(date|datum)\b|^date|\b(fecha|dob|birthday|born)\b"
)
_EVENT_NAME = re.compile(
    r"\b(day|dt|time|timestamp|when|week|month|start|end|since|signup|at|on|\w{3,}ed)$"
)
#: The rows that show whether a column of numbers holds booleans, codes or dates.
HEAD_ROWS = 256
#: A digit after any sign or currency, or after a weekday or month.
_STARTS_AS_VALUE = re.compile(
    r"\W*(\d|[Ii]nf$|([A-Z]{1,2}\$|[A-Z]{3} |[A-Z]{3}\d+[.,]|kr\.? ?|Rs\.? ?)\W*\d)"
    r"|(?i:(mon|tue|wed|thu|fri|sat|sun|jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[-a-z,. ]*\d)"
    r"|-?PT?[\d.]+[YMWDHS]|Q[1-4]\W\d{4}"
)
#: Plain numbers in which the mark cannot set off thousands.
_ONLY_DECIMAL = r"[{0}](\d\d?|\d{{4,}})$|^-?0?[{0}]|\d{{4}}[{0}]|[{0}]\d*[eE]"


@dataclass(frozen=True)
class Conventions:
    """How a table writes what a single cell leaves open. None is "not known"."""

    numbers: NumberFormat = NumberFormat(".", grouped=True)  # noqa: RUF009 (it is frozen)
    day_first: bool | None = None
    #: Whether the source has types of its own, so that text is text by choice.
    typed: bool = True
    #: The user's zone of local time.
    zone: str | None = None

    def __post_init__(self) -> None:
        if self.zone is not None:
            find_zone(self.zone)  # a mistake is named even if there are no dates

    @cached_property
    def for_plain_numbers(self) -> NumberFormat:
        return NumberFormat(self.numbers.decimal or ".")


def sample(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cells from the whole length of a column."""
    if len(text) <= _SAMPLED_CELLS:
        return text
    rows = np.linspace(0, len(text) - 1, _SAMPLED_CELLS).astype(np.int64)
    return text.take(rows)


def proven_conventions(columns: Iterable[Values]) -> tuple[set[str], set[bool]]:
    """The decimal marks and the orders of day and month that some column cannot do without."""
    marks: set[str] = set()
    orders: set[bool] = set()
    for text in map(sample, filter(is_text, columns)):
        if rounded_numbers(text) is not None:
            marks |= {"."} if matches(text, _ONLY_DECIMAL.format(".")).any() else set()
        elif rounded_numbers(text, ",") is not None:
            marks |= {","} if matches(text, _ONLY_DECIMAL.format(",")).any() else set()
        elif not _may_hold_values(text) or iso_timestamps(text):
            continue
        elif _is_majority(numbers := NumberParser(text), numbers.is_value):
            marks |= numbers.proven()
        elif _is_majority(dates := DateParser(text), dates.is_value):
            orders |= dates.proven()
    return marks, orders


def infer_field(
    name: str, values: Values, conventions: Conventions, on_labels: OnLabels | None = None
) -> Field:
    """The field for any column. `on_labels` is told how a categorical one's labels were merged."""
    if measured := infer_number_or_date(name, values, conventions):
        return measured
    factorized = factorize(values)
    if text := infer_text(name, factorized):
        return text
    counts = label_counts(factorized)
    if factorized.declared:
        counts = dict.fromkeys(factorized.labels, 0)
    usual = canonical_labels(counts, factorized.declared)
    if on_labels:
        on_labels(name, usual)
    levelled = CategoricalField.of_spellings(name, usual)
    return levelled if levelled.levels else NumericField(name)


def infer_number_or_date(
    name: str, values: Values, conventions: Conventions, *, is_target: bool = False
) -> NumericField | DateField | None:
    """The field for a column of numbers or dates, and None for one of labels."""
    if is_dates(values):
        return date_field(name, values, conventions)
    if isinstance(values, Factorized):
        return None
    is_typed = isinstance(values, np.ndarray)
    plain = values if is_typed else rounded_numbers(values, conventions.numbers.decimal)
    if plain is not None:
        if not is_typed and (
            is_zero_padded(values) or (conventions.typed and _is_coded_text(values))
        ):
            return None
        if may_be_codes_or_dates(plain[:HEAD_ROWS]):
            if _merge_as_floats(values, plain):
                return None
            if not is_target and _are_compact_dates(plain):
                return date_field(name, values, conventions)
        if not (is_target or conventions.typed) and _are_serial_dates(name, plain):
            return date_field(name, values, conventions)
        return _plain_field(name, plain, conventions)
    if not _may_hold_values(values):
        return None
    if iso_timestamps(values):
        return date_field(name, values, conventions)
    numbers = NumberParser(values)
    form = numbers.format(conventions.numbers)
    readable = numbers.readable(form)
    marked = numbers.qualified | (numbers.flagged & (not form.unit))
    if marked.any() and np.unique(numbers.either[readable]).size <= _FEW_NUMBERS:
        readable &= ~marked  # they are bands, such as <5, 5 and 6+
    # The T000000 of 20240131T000000 is no unit, and bare numbers are not serial dates.
    is_ambiguous = (numbers.has_digit & ~readable).any() or any(map(str.isdigit, form.unit))
    may_be_times = is_ambiguous and not _is_majority(
        numbers, numbers.readable(NumberFormat()) & ~numbers.flagged
    )
    if may_be_times and (field := _time_field(name, values, conventions, is_target)):
        return field
    if _holds_numbers(numbers, readable):
        return None if is_zero_padded(values) else NumericField(name, form, words=numbers.words())
    if units := _mixed_units(numbers):
        return NumericField(name, replace(form, unit=""), words=numbers.words(), units=units)
    return None


def _time_field(
    name: str, text: pa.ChunkedArray, conventions: Conventions, is_target: bool
) -> NumericField | DateField | None:
    """Durations or dates. In a feature, cells that can all be times of day are taken for those."""
    probe = sample(pa.chunked_array([text.unique()]))
    if DurationParser(probe).is_value.any() and _fills(lengths := DurationParser(text)):
        cells = pa.chunked_array([lengths.cells.filter(lengths.is_value)])
        are_choices = len(cells) <= _FEW_NUMBERS and matches(cells, r"^\d+ ?\pL+$").all()  # 2h, 1d
        if is_target or not (are_choices or (DateParser(cells).either < 86_400).all()):
            return _duration_field(name, lengths.words())
    if len(probe) == _SAMPLED_CELLS and DateParser(probe).is_value.mean() < 0.5:
        return None
    dates = DateParser(text)
    return date_field(name, text, conventions, dates) if _fills(dates) else None


def _fills(parser: Parser) -> bool:
    return _is_majority(parser, parser.is_value) or _only_words_beside(parser, parser.is_value)


def _duration_field(name: str, words: tuple[str, ...] = ()) -> NumericField:
    return NumericField(name, NumberFormat(unit=DURATION), words=words)


def _plain_field(name: str, numbers: np.ndarray, conventions: Conventions) -> NumericField:
    if is_durations(numbers):
        return _duration_field(name)
    first = numbers[:1].tolist()  # this settles most columns, ten times as fast
    boolean = all(value in (0, 1) or value != value for value in first) and bool(
        are_booleans(numbers[:HEAD_ROWS]) and are_booleans(numbers)
    )
    return NumericField(name, conventions.for_plain_numbers, boolean, words=())


def are_booleans(head: np.ndarray) -> np.ndarray:
    """For each column, whether its numbers are all 0 or 1."""
    return ((head == 0) | (head == 1) | np.isnan(head)).all(axis=0)


def may_be_codes_or_dates(head: np.ndarray) -> bool:
    """Whether there are whole numbers as large as 19000101."""
    large = head[np.abs(head) >= 19_000_101]
    return bool(len(large)) and bool((large == np.floor(large)).any())


def _merge_as_floats(values: Values, numbers: np.ndarray) -> bool:
    """Whether these are long codes, many of which a float cannot tell apart."""
    if not has_long_integers(numbers) or (values is numbers and numbers.dtype.kind == "f"):
        return False
    return len(factorize(numbers.astype(np.float64)).labels) < 0.9 * len(factorize(values).labels)


def _are_compact_dates(numbers: np.ndarray) -> bool:
    """Whether every number is a date such as 20240131, or a time such as 20240131133000."""
    for cells in (numbers[:HEAD_ROWS], numbers):
        known = cells[~np.isnan(cells)].astype(np.float64)
        days = np.where(known < 1e8, known, known / 1e6)
        if not ((days > 1900e4) & (days < 2100e4) & (known == np.floor(known))).all():
            return False
        distinct = np.unique(known)
        if not DateParser(as_text(distinct)).is_value.all():
            return False
    return len(distinct) > 2


def _are_serial_dates(name: str, numbers: np.ndarray) -> bool:
    """Whether these are a spreadsheet's day counts, such as 45296, under the name of a date."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_\d]+", " ", name).lower().strip()
    if _DATE_NAME.search(words):
        return lie_within(numbers, _SERIALS_1927_TO_2064)
    return bool(_EVENT_NAME.search(words)) and lie_within(numbers, SERIALS_2000_TO_2040)


def lie_within(numbers: np.ndarray, bounds: tuple[int, int]) -> bool:
    """Whether some number is finite, and none is outside the bounds."""
    parts = numbers[:HEAD_ROWS], numbers
    is_outside = any(((part < bounds[0]) | (part > bounds[1])).any() for part in parts)
    return not is_outside and bool(np.isfinite(numbers).any())


def _mixed_units(numbers: NumberParser) -> tuple[str, ...]:
    """The units, if the cells are many quantities in a few of them."""
    is_quantity = numbers.is_value
    if not _fills(numbers) or (numbers.has_digit & ~is_quantity).any():
        return ()
    # Seats such as 12A and places such as 2nd are not quantities.
    are_codes = matches(numbers.cells.filter(is_quantity), r"^\d+([A-Z]\d*|st|nd|rd|th)$").all()
    units = sorted(numbers.units.filter(is_quantity).unique().to_pylist())
    are_many = np.unique(numbers.either[is_quantity]).size > _FEW_NUMBERS
    return tuple(units) if are_many and not are_codes and 1 < len(units) <= _MAX_UNITS else ()


def numeric_field(name: str, values: Values, conventions: Conventions) -> NumericField:
    if isinstance(values, np.ndarray):
        return _plain_field(name, values, conventions)
    numbers = NumberParser(as_text(values))
    form = numbers.format(conventions.numbers)
    fits = numbers.is_value & is_among(numbers.units, ["", form.unit.lower()])
    has_others = (numbers.has_digit & ~fits).any() or any(map(str.isdigit, form.unit))
    if has_others and _fills(lengths := DurationParser(as_text(values))):
        return _duration_field(name, lengths.words())
    words = numbers.words()
    boolean = bool(are_booleans(numbers.either))
    return NumericField(name, form, boolean, words)


def date_field(
    name: str, values: Values, conventions: Conventions, parser: DateParser | None = None
) -> DateField:
    field = DateField(name, (), last_year=usual_last_year(), words=())
    timestamps = field.timestamps(values) if is_dates(values) else iso_timestamps(as_text(values))
    if timestamps is None:
        parser = parser or DateParser(as_text(values))
        if (last_year := parser.own_last_year()) != parser.last_year:
            parser = DateParser(as_text(values), last_year)
        day_first = parser.order(conventions.day_first)
        field = replace(field, day_first=day_first, last_year=last_year, words=parser.words())
        timestamps = parser.timestamps(name, day_first)
    zone = conventions.zone or timestamps.implied_zone()
    return replace(field, features=useful_features(timestamps.local(zone)), zone=zone)


def is_zero_padded(text: pa.ChunkedArray) -> bool:
    """Whether these are codes such as 007 or 02134, which only look like numbers."""
    return bool(
        matches(sample(text), r"^ *0\d+ *$").any() and not matches(text, r"\d[.,]\d|^-\d").any()
    )


def _is_coded_text(text: pa.ChunkedArray) -> bool:
    """Whether a source that has a type for numbers holds a few repeated digits as text."""
    return pc.all(pc.ascii_is_decimal(text)).as_py() and len(text.unique()) <= min(
        32, len(text) / 5
    )


def narrowed(encoded: pa.DictionaryArray) -> Values:
    """Dictionary-encoded text as labels or dates if it can be nothing else, and else as text."""
    distinct = pa.chunked_array([encoded.dictionary])
    filled, words = _filled_and_words(sample(distinct))
    if filled and len(words) == len(filled):
        return factorize(encoded)
    if filled and (dates := iso_dates(distinct)) is not None:
        return dates.take(encoded.indices.to_numpy())
    return distinct.take(encoded.indices)


def _filled_and_words(text: pa.ChunkedArray) -> tuple[list[str], list[str]]:
    """The distinct cells that are not blank, and those of them that cannot be numbers or dates."""
    cells = filter(None, text.unique().to_pylist())
    filled = [cell for cell in cells if cell.strip().lower() not in BLANKS_AMONG_NUMBERS]
    words = [cell for cell in filled if not _STARTS_AS_VALUE.match(cell)]
    return filled, [word for word in words if not ACCOUNTING_ZERO.match(word)]


def _may_hold_values(text: pa.ChunkedArray) -> bool:
    """A quick look that spares most columns of words the parsers."""
    cells = sample(text)
    filled, words = _filled_and_words(cells)
    if not filled and len(cells) < len(text):
        return True
    if len(words) == len(filled):
        return False
    if len(words) <= 3 and (len(filled) - len(words) > _FEW_NUMBERS or len(cells) < len(text)):
        return True
    in_words, in_all = (
        pc.is_in(cells, pa.array(some, text.type)).to_numpy().sum() for some in (words, filled)
    )
    return bool(in_words <= in_all / 4)


def _is_majority(parser: Parser, readable: np.ndarray) -> bool:
    filled = np.count_nonzero(~parser.blank[parser.rows])
    return bool(np.count_nonzero(readable[parser.rows]) >= max(1, _CLEAR_MAJORITY * filled))


def _only_words_beside(parser: Parser, readable: np.ndarray) -> bool:
    """Whether many values stand beside a few words, such as `refused`, however often used."""
    strays = ~readable & ~parser.blank
    few_words = strays.sum() <= 3 and not parser.has_digit[strays].any()
    return bool(few_words and readable.sum() > _FEW_NUMBERS)


def _holds_numbers(parser: NumberParser, readable: np.ndarray) -> bool:
    strays = ~readable & ~parser.blank
    if not strays.any():
        return bool(readable.any())
    if _only_words_beside(parser, readable):
        return True
    # Invoice numbers and diagnoses are mostly digits, with many a code like C536 among them.
    codes = matches(parser.cells.filter(strays), r"^[A-Za-z]+-?\d|^\d+[A-Z]$").sum()
    return readable.sum() > _FEW_NUMBERS and codes < 5 and _is_majority(parser, readable)
