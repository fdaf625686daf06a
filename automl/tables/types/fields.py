"""Fields, which turn one raw column into features, and the counts of unusable new cells."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from automl.contract.table import Column
from automl.errors import InputError
from automl.preprocessing.ngrams import Corpus
from automl.tables.types import dates
from automl.tables.types.dates import Timestamps
from automl.tables.types.labels import TRUTHS, are_one_word, boolean_keys, canonical_labels, shapes
from automl.tables.types.numbers import (
    DurationParser,
    NumberFormat,
    NumberParser,
    as_fractions,
    parse_numbers,
    rounded_numbers,
)
from automl.tables.types.values import (
    BLANKS,
    BLANKS_AMONG_NUMBERS,
    DURATION,
    MAX_EXACT,
    CellError,
    Factorized,
    Values,
    as_number,
    as_text,
    clean_label,
    dictionary_encoded,
    factorize,
    is_among,
    is_dates,
    is_durations,
    normalize_label,
    quoted,
    spellings,
    take,
)

MAX_LEVELS = 1_000_000
_UNSEEN = -1
_MAX_BLANK_BYTES = 32
#: With so many levels, a column names things of which there are more, such as shops.
_MIN_OPEN_LEVELS = 8
#: Training sees few of a nearly empty column's values, so this share of rows may have others.
_MAX_SLIGHT_SHARE = 0.02

#: Fewer rows than this may all have a new level, or a word for a number, by chance.
MIN_UNSEEN_ROWS, MIN_UNREADABLE_ROWS = 6, 3


@dataclass(frozen=True)
class NumericField:
    kind: ClassVar[str] = "numeric"
    name: str
    format: NumberFormat = field(default_factory=NumberFormat)
    #: Whether it was learnt from 0 and 1, so that `true`, `no` and their like are numbers too.
    boolean: bool = False
    #: The words that stood for missing values in training. None if they are not known.
    words: tuple[str, ...] | None = None
    #: The units of a column that has several. Each row's unit is then a second feature.
    units: tuple[str, ...] = ()

    def columns(self) -> list[Column]:
        unit = [Column(f"{self.name} (unit)", self.units)] if self.units else []
        return [Column(self.name), *unit]

    def numbers(self, values: Values) -> np.ndarray:
        if is_dates(values):
            raise CellError(self.name, 0, "this is a date, where a number is needed.")
        if isinstance(values, np.ndarray):
            numbers = values.view(np.uint8) if values.dtype == bool else values
            numbers = numbers.view(np.float64) if is_durations(values) else numbers
            return as_fractions(self.name, numbers, self.format)
        if isinstance(values, Factorized) and all(type(label) is bool for label in values.labels):
            return np.array([*values.labels, np.nan], np.float32).take(values.codes)
        text = as_text(values)
        if self.format.unit == DURATION:
            seconds = rounded_numbers(text, self.format.decimal)
            return DurationParser(text).seconds(self.name) if seconds is None else seconds
        if self.boolean and rounded_numbers(text) is None:
            factorized = factorize(text)
            digits = [
                str(int(TRUTHS[key])) if (key := normalize_label(cell)) in TRUTHS else cell
                for cell in factorized.labels
            ]
            text = as_text(Factorized(digits, factorized.codes))
        return parse_numbers(self.name, text, self.format)

    def magnitudes_and_units(self, values: Values) -> tuple[np.ndarray, pa.Array]:
        parser = NumberParser(as_text(values))
        units = pc.if_else(parser.is_value, parser.units, None)
        return parser.magnitudes(self.name, self.format), units.take(parser.rows)

    def read(self, values: Values, input_counts: InputCounts | None = None) -> list[np.ndarray]:
        if not self.units:
            return [_counted(self, values, self.numbers(values), input_counts)]
        magnitudes, units = self.magnitudes_and_units(values)
        unit_field = CategoricalField(f"{self.name} (unit)", self.units)
        return [
            _counted(self, values, magnitudes, input_counts),
            *unit_field.read(factorize(units), input_counts),
        ]


@dataclass(frozen=True)
class DateField:
    kind: ClassVar[str] = "datetime"
    name: str
    features: tuple[str, ...]
    day_first: bool | None = None
    #: The zone of the features, and of a time that names none. None takes each clock as written.
    zone: str | None = "UTC"
    #: The latest year that two digits can mean.
    last_year: int = 2068
    #: The words that stood for missing values in training. None if they are not known.
    words: tuple[str, ...] | None = None

    def columns(self) -> list[Column]:
        return [Column(f"{self.name} ({feature})") for feature in self.features]

    @property
    def is_clock(self) -> bool:
        """Whether it holds times without a date."""
        return self.features == ("hour",)

    def timestamps(self, values: Values) -> Timestamps:
        if isinstance(values, np.ndarray) and is_dates(values):
            return dates.typed_timestamps(values)
        text = as_text(values)
        return dates.iso_timestamps(text) or dates.DateParser(text, self.last_year).timestamps(
            self.name, self.day_first
        )

    def seconds(self, values: Values) -> np.ndarray:
        """Seconds since 1970 that put the rows in order, also across a change of the clocks."""
        timestamps = self.timestamps(values)
        if self.zone and timestamps.offsets is not None:
            timestamps = timestamps.placed_in(self.zone)
        return timestamps.seconds

    def local_seconds(self, values: Values) -> np.ndarray:
        """Seconds since 1970 by the local clock, or since midnight if there are no dates."""
        if not self.is_clock:
            return self.timestamps(values).local(self.zone)
        if isinstance(values, np.ndarray) and is_durations(values):
            return values.view(np.float64)
        if not isinstance(values, np.ndarray):
            # What looked like times of day may be durations, which go on past 24 hours.
            lengths = DurationParser(as_text(values))
            if (lengths.is_value | ~lengths.has_digit).all():
                return lengths.by_convention[True][lengths.rows]
        return self.timestamps(values).local(self.zone) % 86_400

    def read(self, values: Values, input_counts: InputCounts | None = None) -> list[np.ndarray]:
        seconds = _counted(self, values, self.local_seconds(values), input_counts)
        return [seconds / 3600] if self.is_clock else dates.date_features(seconds, self.features)


@dataclass(frozen=True)
class CategoricalField:
    kind: ClassVar[str] = "categorical"
    name: str
    levels: tuple[str, ...]

    @classmethod
    def of_labels(cls, name: str, labels: Mapping[Any, int | None]) -> CategoricalField:
        """`labels` come commonest first, each with its rows if they were counted."""
        counts = {label: rows or 1 for label, rows in labels.items()}
        return cls.of_spellings(name, canonical_labels(counts))

    @classmethod
    def of_spellings(cls, name: str, usual: Mapping[Any, Any]) -> CategoricalField:
        """From what `canonical_labels` gives."""
        labels = [label for label, first in usual.items() if label == first]
        check_levels(name, len(labels))
        levels = tuple(map(clean_label, labels))
        if len(set(levels)) < len(levels):  # declared categories may differ by a space
            levels = tuple(dict.fromkeys(map(str, labels)))
        return cls(name, levels)

    def columns(self) -> list[Column]:
        return [Column(self.name, self.levels)]

    def read(self, values: Values, input_counts: InputCounts | None = None) -> list[np.ndarray]:
        factorized, exact = factorize(values), self._exact_codes
        lookup = [
            exact[label] if label in exact else self._code(label) for label in factorized.labels
        ]
        table = np.array([*lookup, np.nan], np.float32)
        unseen = np.flatnonzero(table == _UNSEEN)
        table[unseen] = np.nan
        codes = table.take(factorized.codes)
        if input_counts is not None:
            n_unseen = self._count_unseen(factorized, unseen, input_counts) if len(unseen) else 0
            input_counts.add_column(self.name, codes, n_unseen)
        return [codes]

    def _count_unseen(
        self, factorized: Factorized, unseen: np.ndarray, input_counts: InputCounts
    ) -> int:
        """Unseen labels are errors, unless they resemble the levels of an open column."""
        counts = factorized.counts()
        by_severity: dict[bool, dict[str, int]] = {True: {}, False: {}}
        for place in unseen[counts[unseen] > 0].tolist():
            label = str(factorized.labels[place])
            by_severity[not shapes([label]) <= self._open_shapes][label] = int(counts[place])
        expected = f"levels such as {', '.join(map(quoted, self.levels[:3]))}"
        for is_error, labels in by_severity.items():
            input_counts.add_unusable(self.name, labels, expected, MIN_UNSEEN_ROWS, is_error)
        return int(counts[unseen].sum())

    @cached_property
    def _open_shapes(self) -> set[tuple[bool, bool, bool]]:
        found = shapes(self.levels)
        if len(self.levels) >= _MIN_OPEN_LEVELS:
            return found
        # After site_1 and site_2, there may be a site_3.
        return {shape for shape in found if shape[0] and any(shape[1:])}

    def _code(self, label: Any) -> float:
        if (text := clean_label(label)) in self._exact_codes:
            return self._exact_codes[text]
        key = normalize_label(text)
        if key in self._boolean_codes:
            return self._boolean_codes[key]
        case_matters = len(self._normalized_codes) < len(self.levels)
        for code in self._normalized_codes.get(key, ()):
            if not case_matters or are_one_word(text, self.levels[code]):
                return code
        if key in BLANKS:
            return np.nan
        number = as_number(key)
        is_rounded = isinstance(number, float) and abs(number) >= MAX_EXACT
        return _UNSEEN if is_rounded else self._codes_by_number.get(number, _UNSEEN)

    @cached_property
    def _exact_codes(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _normalized_codes(self) -> dict[str, list[int]]:
        codes: dict[str, list[int]] = {}
        for code, level in enumerate(self.levels):
            codes.setdefault(normalize_label(level), []).append(code)
        return codes

    @cached_property
    def _boolean_codes(self) -> dict[str, int]:
        """The other spellings of the levels that say yes and no."""
        known = self._normalized_codes
        # Merging may have left Y beside No, or 1 beside False.
        are_opposites = len(known) == 2 and set(map(TRUTHS.get, known)) == {True, False}
        truths = {key: TRUTHS[key] for key in known} if are_opposites else boolean_keys(known)
        codes = {truth: known[key][0] for key, truth in truths.items()}
        return {
            key: codes[truth]
            for key, truth in TRUTHS.items()
            if truth in codes and key not in known and (key.isalpha() or len(truths) == len(known))
        }

    @cached_property
    def _codes_by_number(self) -> dict[float | None, int]:
        """Spreadsheets and pandas turn the code 007 into 7."""
        numbers = [as_number(level) for level in self.levels]
        uses = Counter(numbers)
        return {
            number: code
            for code, number in enumerate(numbers)
            if number is not None and uses[number] == 1
        }


@dataclass(frozen=True)
class TextField(CategoricalField):
    """A column whose words are learnt in each fold. With `levels`, it is a category as well.

    Its last feature is each cell's position in `corpus`. Any label is welcome in new rows.
    """

    kind: ClassVar[str] = "text"
    levels: tuple[str, ...] = ()
    #: Whether character n-grams are counted beside the words.
    characters: bool = True

    def columns(self) -> list[Column]:
        return [*super().columns()[: bool(self.levels)], Column(f"{self.name} (text)")]

    def read(self, values: Values, input_counts: InputCounts | None = None) -> list[np.ndarray]:
        strings, positions = _distinct_strings(values)
        is_blank = pc.binary_length(strings).to_numpy() <= _MAX_BLANK_BYTES
        is_blank[is_blank] = is_among(pc.utf8_trim_whitespace(strings.filter(is_blank)), BLANKS)
        dtype = np.float32 if len(strings) < 2**24 else np.float64
        codes = np.where(is_blank, np.nan, np.arange(len(strings))).astype(dtype)[positions]
        if input_counts is not None:
            input_counts.add_column(self.name, codes)
        return [*super().read(values), codes] if self.levels else [codes]

    def corpus(self, values: Values) -> Corpus:
        return Corpus(self.name, _distinct_strings(values)[0], self.characters)


def _distinct_strings(values: Values) -> tuple[pa.Array, np.ndarray]:
    text = as_text(values).cast(pa.large_string())
    encoded = dictionary_encoded(text.fill_null("") if text.null_count else text)
    return encoded.dictionary, encoded.indices.to_numpy()


Field = NumericField | DateField | CategoricalField


def check_levels(name: str, count: int) -> None:
    if count > MAX_LEVELS:
        raise InputError(
            f"Column {name!r} has {count:,} levels, and the limit is {MAX_LEVELS:,}. "
            "Leave it out, or merge rare levels."
        )


def label_counts(values: Values) -> dict[Any, int]:
    """The labels that occur and their rows, commonest first."""
    factorized = factorize(values)
    counts = factorized.counts()
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    labels = map(factorized.labels.__getitem__, order.tolist())
    return dict(zip(labels, counts[order].tolist(), strict=True))


def stray_words(values: Values, numbers: np.ndarray) -> tuple[np.ndarray, pa.Array]:
    """The rows whose numbers are missing though their cells are not blank, and those cells."""
    rows = np.arange(0) if isinstance(values, np.ndarray) else np.flatnonzero(np.isnan(numbers))
    if not len(rows):
        return rows, pa.nulls(0, pa.string())
    cells, positions = spellings(as_text(take(values, rows)))
    are_words = ~is_among(cells, BLANKS_AMONG_NUMBERS)[positions]
    return rows[are_words], cells.take(positions[are_words])


def _counted(
    field: NumericField | DateField,
    values: Values,
    numbers: np.ndarray,
    input_counts: InputCounts | None,
) -> np.ndarray:
    if input_counts is None:
        return numbers
    if not isinstance(values, np.ndarray):
        words = Counter(stray_words(values, numbers)[1].to_pylist())
        new = {
            word: rows for word, rows in words.items() if word.lower() not in (field.words or ())
        }
        expected = "dates" if isinstance(field, DateField) else "numbers"
        # Words that may have been there in training are a mistake only if there is nothing else.
        is_error = field.words is not None or bool(np.isnan(numbers).all())
        input_counts.add_unusable(field.name, new, expected, MIN_UNREADABLE_ROWS, is_error)
    input_counts.add_column(field.name, numbers)
    return numbers


def field_to_json(item: Field) -> dict[str, Any]:
    parts = asdict(item).items()
    return {"kind": item.kind} | {
        name: list(part) if isinstance(part, tuple) else part for name, part in parts
    }


def field_from_json(stored: Mapping[str, Any]) -> Field:
    """What version 1 of the schema lacks has its default, which is how that version read."""
    parts: dict[str, Any] = {
        name: tuple(part) if isinstance(part, list) else part for name, part in stored.items()
    }
    kind = parts.pop("kind")
    if kind == NumericField.kind:
        parts["format"] = NumberFormat(**parts["format"])
        return NumericField(**parts)
    return {each.kind: each for each in (DateField, CategoricalField, TextField)}[kind](**parts)


@dataclass
class _Unusable:
    expected: str
    min_rows: int
    is_error: bool
    cells: Counter[str] = field(default_factory=Counter)


class InputCounts(Counter[str]):
    """The counts of one table that comes in batches. `check` judges it after the last."""

    def __init__(self, *, is_reported: bool = True) -> None:
        super().__init__()
        #: If nobody reads the counts, blanks are not counted, and `check` gives the warnings.
        self.is_reported, self.n_rows = is_reported, 0
        self._unread: Counter[str] = Counter()
        self._unusable: dict[tuple[str, bool], _Unusable] = {}

    def add_unusable(
        self, name: str, cells: Mapping[str, int], expected: str, min_rows: int, is_error: bool
    ) -> None:
        """Filled cells that are read as missing. `expected` says what training had instead."""
        if cells:
            found = _Unusable(expected, min_rows, is_error)
            self._unusable.setdefault((name, is_error), found).cells.update(cells)

    def add_column(self, name: str, cells: np.ndarray, unseen: int = 0) -> None:
        """A column as it was read, after its misfits. `unseen` of its NaNs were new levels."""
        if not self.is_reported and not self._unusable:
            return
        blanks = int(np.count_nonzero(np.isnan(cells)))
        self._unread[name] += blanks
        if blanks > unseen:
            self[f"missing values in {name!r}"] += blanks - unseen
        if unseen:
            self[f"unseen levels in {name!r}"] += unseen

    def check(self) -> None:
        for (name, _), unusable in self._unusable.items():
            rows = unusable.cells.total()
            others = (found for (of, _), found in self._unusable.items() if of == name)
            filled = self.n_rows - self._unread[name] + sum(found.cells.total() for found in others)
            if rows < unusable.min_rows or 2 * rows <= filled:
                continue
            examples = ", ".join(quoted(cell) for cell, _ in unusable.cells.most_common(3))
            problem = (
                f"Column {name!r} had {unusable.expected} in training, but {rows:,} of its "
                f"{filled:,} values here are others, such as {examples}."
            )
            is_slight = rows < filled and rows <= _MAX_SLIGHT_SHARE * self.n_rows
            if unusable.is_error and not is_slight:
                raise InputError(
                    f"{problem} Write them as in training, or train again on rows that have them. "
                    "To predict without these cells, empty them or name them with --missing."
                )
            if not self.is_reported:
                warnings.warn(f"{problem} They are treated as missing.", stacklevel=5)
