"""Which kind of field a raw column is."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from automl.tables.dates import DateReadings, iso_dates, useful_features
from automl.tables.fields import CategoricalField, DateField, Field, NumericField, labels_by_use
from automl.tables.numbers import ACCOUNTING_ZERO, NumberFormat, NumberReadings, plain_numbers
from automl.tables.readings import Readings
from automl.tables.values import (
    BLANKS_AMONG_NUMBERS,
    Coded,
    Values,
    as_text,
    as_values,
    is_dates,
    is_text,
    matches,
)

#: The share of filled cells that makes a column one of numbers or dates, whatever the rest is.
_CLEAR_MAJORITY = 0.9
#: So few distinct numbers lose little as levels, as in 0, 1, 2, 3+.
_FEW_NUMBERS = 10
_SAMPLED_CELLS = 500
#: A digit after any sign or currency, or after a weekday or month.
_STARTS_AS_VALUE = re.compile(
    r"\W*(\d|[Ii]nf$|([A-Z]{1,2}\$|[A-Z]{3} |[A-Z]{3}\d+[.,]|kr\.? ?|Rs\.? ?)\W*\d)"
    r"|(?i:(mon|tue|wed|thu|fri|sat|sun|jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[-a-z,. ]+\d)"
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

    @property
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
        if plain_numbers(text) is not None:
            marks |= {"."} if matches(text, _ONLY_DECIMAL.format(".")).any() else set()
        elif plain_numbers(text, ",") is not None:
            marks |= {","} if matches(text, _ONLY_DECIMAL.format(",")).any() else set()
        elif not _may_hold_values(text) or iso_dates(text) is not None:
            continue
        elif _prevails(numbers := NumberReadings(text), numbers.is_value):
            marks |= numbers.proven()
        elif _prevails(dates := DateReadings(text), dates.is_value):
            orders |= dates.proven()
    return marks, orders


def infer_field(name: str, values: Values, conventions: Conventions) -> Field:
    if measured := infer_measure(name, values, conventions):
        return measured
    labels = values.labels if isinstance(values, Coded) else labels_by_use(values)
    levelled = CategoricalField.of_labels(name, labels)
    return levelled if levelled.levels else NumericField(name)


def infer_measure(
    name: str, values: Values, conventions: Conventions
) -> NumericField | DateField | None:
    """The field for a column of numbers or dates, and None for one of labels."""
    if is_dates(values):
        return date_field(name, values, conventions)
    if isinstance(values, np.ndarray):
        return numeric_field(name, values, conventions)
    if isinstance(values, Coded):
        return None
    if plain_numbers(values, conventions.numbers.decimal) is not None:
        are_codes = is_zero_padded(values) or (conventions.typed and _is_coded_text(values))
        return None if are_codes else NumericField(name, conventions.for_plain_numbers)
    if not _may_hold_values(values):
        return None
    if iso_dates(values) is not None:
        return date_field(name, values, conventions)
    numbers = NumberReadings(values)
    form = numbers.format(conventions.numbers)
    if _holds_numbers(numbers, numbers.readable(form)):
        return None if is_zero_padded(values) else NumericField(name, form)
    if _prevails(numbers, numbers.readable(NumberFormat())):  # codes, not serial dates
        return None
    dates = DateReadings(values)
    if _prevails(dates, dates.is_value) or _only_words_beside(dates, dates.is_value):
        return date_field(name, values, conventions)
    return None


def numeric_field(name: str, values: Values, conventions: Conventions) -> NumericField:
    if isinstance(values, np.ndarray):
        return NumericField(name, conventions.for_plain_numbers, values.dtype == bool)
    return NumericField(name, NumberReadings(as_text(values)).format(conventions.numbers))


def date_field(name: str, values: Values, conventions: Conventions) -> DateField:
    day_first = None
    if not is_dates(values) and iso_dates(as_text(values)) is None:
        day_first = DateReadings(as_text(values)).order(conventions.day_first)
    seconds = DateField(name, (), day_first).seconds(values)
    return DateField(name, useful_features(seconds), day_first)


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
        return as_values(encoded)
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


def _prevails(readings: Readings, readable: np.ndarray) -> bool:
    filled = np.count_nonzero(~readings.blank[readings.rows])
    return bool(np.count_nonzero(readable[readings.rows]) >= max(1, _CLEAR_MAJORITY * filled))


def _only_words_beside(readings: Readings, readable: np.ndarray) -> bool:
    """Whether many values stand beside a few words, such as `refused`, however often used."""
    strays = ~readable & ~readings.blank
    few_words = strays.sum() <= 3 and not readings.has_digit[strays].any()
    return bool(few_words and readable.sum() > _FEW_NUMBERS)


def _holds_numbers(readings: NumberReadings, readable: np.ndarray) -> bool:
    strays = ~readable & ~readings.blank
    if not strays.any():
        return bool(readable.any())
    if _only_words_beside(readings, readable):
        return True
    # Invoice numbers and diagnoses are mostly digits, with many a code like C536 among them.
    codes = matches(readings.cells.filter(strays), r"^[A-Za-z]+-?\d|^\d+[A-Z]$").sum()
    return readable.sum() > _FEW_NUMBERS and codes < 5 and _prevails(readings, readable)
