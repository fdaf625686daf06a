"""How one raw column becomes features. Each cell is read alone, whatever its neighbours are."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from automl.contract.table import Column
from automl.tables import dates
from automl.tables.limits import check_levels
from automl.tables.numbers import NumberFormat, as_fractions, parse_numbers
from automl.tables.values import (
    BLANKS,
    CellError,
    Values,
    as_float,
    as_text,
    coded,
    fold,
    is_dates,
    tidy,
)

FALSE_WORDS = frozenset({"false", "no", "n", "f", "0"})
TRUE_WORDS = frozenset({"true", "yes", "y", "t", "1"})
_TWO_LETTER_CODE = re.compile(r"(?!NA|NO|OK)[A-Z]{2}")
_UNSEEN = -1


@dataclass(frozen=True)
class NumericField:
    kind: ClassVar[str] = "numeric"
    name: str
    format: NumberFormat = field(default_factory=NumberFormat)
    #: Whether it was learnt from booleans, so that `true` and `false` in a file are 1 and 0.
    boolean: bool = False

    def columns(self) -> list[Column]:
        return [Column(self.name)]

    def numbers(self, values: Values) -> np.ndarray:
        if is_dates(values):
            raise CellError(self.name, 0, "this is a date, where a number is needed.")
        if isinstance(values, np.ndarray):
            numbers = values.view(np.uint8) if values.dtype == bool else values
            return as_fractions(self.name, numbers, self.format)
        if self.boolean:
            return CategoricalField(self.name, ("false", "true")).read(values)[0]
        return parse_numbers(self.name, as_text(values), self.format)

    def read(self, values: Values, counts: Counter[str] | None = None) -> list[np.ndarray]:
        return [_count_blanks(self.name, self.numbers(values), counts)]


@dataclass(frozen=True)
class DateField:
    kind: ClassVar[str] = "datetime"
    name: str
    features: tuple[str, ...]
    day_first: bool | None = None

    def columns(self) -> list[Column]:
        return [Column(f"{self.name} ({feature})") for feature in self.features]

    def seconds(self, values: Values) -> np.ndarray:
        if isinstance(values, np.ndarray) and is_dates(values):
            return dates.to_seconds(values)
        return dates.parse_dates(self.name, as_text(values), self.day_first)

    def read(self, values: Values, counts: Counter[str] | None = None) -> list[np.ndarray]:
        seconds = _count_blanks(self.name, self.seconds(values), counts)
        return dates.date_features(seconds, self.features)


@dataclass(frozen=True)
class CategoricalField:
    kind: ClassVar[str] = "categorical"
    name: str
    levels: tuple[str, ...]

    @classmethod
    def of_labels(cls, name: str, labels: Iterable[Any]) -> CategoricalField:
        """Levels in sorted order, each named by the first of its spellings in `labels`."""
        by_key = spellings_by_key(labels)
        check_levels(name, len(by_key))
        return cls(name, tuple(tidy(by_key[key]) for key in sorted(by_key)))

    def columns(self) -> list[Column]:
        return [Column(self.name, self.levels)]

    def read(self, values: Values, counts: Counter[str] | None = None) -> list[np.ndarray]:
        cells, exact = coded(values), self._exact_codes
        lookup = [exact[label] if label in exact else self._code(label) for label in cells.labels]
        table = np.array([*lookup, np.nan], np.float32)
        if counts is not None:
            codes = _count_blanks(self.name, table[cells.codes], counts)
            if unseen := int((codes == _UNSEEN).sum()):
                counts[f"unseen levels in {self.name!r}"] += unseen
        table[table == _UNSEEN] = np.nan
        return [table.take(cells.codes)]

    def _code(self, label: Any) -> float:
        key = fold(label)
        if key in self._folded_codes:
            return self._folded_codes[key]
        return np.nan if key in BLANKS else self._codes_by_number.get(as_float(key), _UNSEEN)

    @cached_property
    def _exact_codes(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _folded_codes(self) -> dict[str, int]:
        codes = {fold(level): code for code, level in enumerate(self.levels)}
        if codes.keys() in ({"false", "true"}, {"no", "yes"}):
            return dict.fromkeys(FALSE_WORDS, 0) | dict.fromkeys(TRUE_WORDS, 1)
        return codes

    @cached_property
    def _codes_by_number(self) -> dict[float | None, int]:
        """Spreadsheets and pandas turn the code 007 into 7."""
        numbers = [as_float(level) for level in self.levels]
        uses = Counter(numbers)
        return {
            number: code
            for code, number in enumerate(numbers)
            if number is not None and uses[number] == 1
        }


Field = NumericField | DateField | CategoricalField


def spellings_by_key(labels: Iterable[Any]) -> dict[str, Any]:
    """The first spelling of each folded label, leaving out those that mean "no value"."""
    by_key: dict[str, Any] = {}
    for label in labels:
        by_key.setdefault(fold(label), label)
    # Beside EU or DE, NA is North America or Namibia.
    is_code = by_key.get("na") == "NA" and any(
        _TWO_LETTER_CODE.fullmatch(str(label)) for label in by_key.values()
    )
    for key in by_key.keys() & (BLANKS - {"na"} if is_code else BLANKS):
        del by_key[key]
    return by_key


def labels_by_use(values: Values) -> list[Any]:
    """The labels that occur, commonest first."""
    cells = coded(values)
    counts = cells.counts()
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    return [cells.labels[position] for position in order.tolist()]


def _count_blanks(name: str, numbers: np.ndarray, counts: Counter[str] | None) -> np.ndarray:
    if counts is not None and (blanks := int(np.isnan(numbers).sum())):
        counts[f"missing values in {name!r}"] += blanks
    return numbers


def field_to_json(item: Field) -> dict[str, Any]:
    parts = asdict(item).items()
    return {"kind": item.kind} | {
        name: list(part) if isinstance(part, tuple) else part for name, part in parts
    }


def field_from_json(stored: Mapping[str, Any]) -> Field:
    name = stored["name"]
    if stored["kind"] == NumericField.kind:
        return NumericField(name, NumberFormat(**stored["format"]), stored["boolean"])
    if stored["kind"] == DateField.kind:
        return DateField(name, tuple(stored["features"]), stored["day_first"])
    return CategoricalField(name, tuple(stored["levels"]))
