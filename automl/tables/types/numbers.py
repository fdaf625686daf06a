"""Parses numbers (1,234.5, 1.234,5, $12, (12), 12 kg, 12%, <12) and durations (1h 30m)."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from automl.tables.types.values import CellError, Parser, has_long_integers, is_among, matches

_CURRENCY_CODES = r"USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|kr\.?|Rs\.?"
_CURRENCY = rf"(?:[A-Z]{{0,2}}\p{{Sc}}|{_CURRENCY_CODES})"
# Python's own patterns have no class for currency signs.
_MONEY = f"(?:[A-Z]{{0,2}}[$£¥\u20a0-\u20c0]|{_CURRENCY_CODES})"
#: How a spreadsheet's accounting format shows 0: a dash beside a currency, or between spaces.
ACCOUNTING_ZERO = re.compile(rf"^(?: *{_MONEY} *- *| *- *{_MONEY} *| +- {{1,5}}|- {{3}})$")
_PARTS = (
    rf"^(?P<before>[-+(]?) ?(?P<currency>{_CURRENCY}?) *(?P<inner>[-+(]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<exponent>(?:[eE][-+]?\d+)?)"
    r" ?(?P<unit>(?:[A-Za-z$%\x{80}-\x{10ffff}][^\s()-]*)?)(?P<after>[-)]?)$"
)
#: A bound or an estimate before a number, and a footnote's mark after it.
_QUALIFIERS = r"^(?:[<>]=?|[≤≥~≈]) ?|(?: ?[*†‡]+|\+| ?\([A-Za-z]\)| ?\[\w{1,2}\])$"
#: Statistical offices set these letters after a number, in this order: 12.3 p is provisional.
_FLAGS = r"\d (?:[bcdefinprsuz]|b?d?e?p?u?)$"
_MINUS_SIGNS = "[\N{MINUS SIGN}\N{EN DASH}]"
_OTHER_MARK = {".": ",", ",": "."}
USUAL_BLANKS = ["", " ", "NA", "N/A", "n/a", "?", "null", "NULL", "None", "#N/A"]
_PROBED_CELLS = 64
#: Any letter but the first of nan and inf.
_STARTS_AS_WORD = re.compile(r"(?![ni])[a-z]", re.IGNORECASE)
#: How many times nearer to the learnt percentages one reading must be than the other.
_CLEARLY_NEARER = 3

_DAY = 86_400
#: Each unit's seconds and its spellings. A year and a month have their average lengths.
_TIME_UNITS = {
    "years": (365.25 * _DAY, "y|(?i:yrs?|years?)"),
    "months": (365.25 * _DAY / 12, "(?i:mos?|mons?|months?)"),
    "weeks": (7 * _DAY, "w|(?i:wks?|weeks?)"),
    "days": (_DAY, "d|(?i:days?)"),
    "hours": (3_600, "h|(?i:hrs?|hours?)"),
    "minutes": (60, "m|(?i:mins?|minutes?)"),
    "seconds": (1, "s|(?i:secs?|seconds?)"),
    "milliseconds": (1e-3, "ms|milliseconds?"),
    "microseconds": (1e-6, "us|\N{GREEK SMALL LETTER MU}s|microseconds?"),
    "nanoseconds": (1e-9, "ns|nanoseconds?"),
}
_QUANTITY = r"\d+(?:\.\d+)?(?:e[-+]\d+)?"
_SIXTIETHS = r"[0-5]\d(?:[.,]\d+)?"
_CLOCK = rf"(?P<hours>\d+):(?P<minutes>[0-5]\d):(?P<seconds>{_SIXTIETHS})"
_SIGN = "(?P<sign>[-+]?)"
_ISO_DATE, _ISO_TIME = (
    "".join(f"(?:(?P<{unit}>{_QUANTITY}){unit[0].upper()})?" for unit in units)
    for units in (["years", "months", "weeks", "days"], ["hours", "minutes", "seconds"])
)
_TWO_PARTS = rf"{_SIGN}(?P<minutes>\d+):(?P<seconds>{_SIXTIETHS})"
_DURATION_PATTERNS = (
    _SIGN + _CLOCK,
    _TWO_PARTS,
    # pandas and Python write an hour less than nothing as -1 days +23:00:00.
    rf"(?P<days>-?\d+) days?,? \+?{_CLOCK}",
    rf"{_SIGN}(?P<days>\d+)[ .:-]{_CLOCK}",
    rf"{_SIGN}P{_ISO_DATE}(?:T{_ISO_TIME})?",
    _SIGN
    + "".join(
        rf"(?:(?P<{unit}>{_QUANTITY}) ?(?:{spellings})\.?,? ?(?:and )?)?"
        for unit, (_, spellings) in _TIME_UNITS.items()
    ),
    rf"{_SIGN}(?P<hours>\d+) ?h ?(?P<minutes>[0-5]\d)",
    "(?P<seconds>0)",
)


@dataclass(frozen=True)
class NumberFormat:
    """What settles a cell such as 1,234. Cells with one possible reading do not need it."""

    decimal: str | None = "."
    #: Whether the other mark is known to set off thousands.
    grouped: bool = False
    unit: str = ""
    #: The sizes of the percentages that were learnt, as fractions. 0 if bare fractions were too.
    smallest: float = 0
    largest: float = 0


def plain_numbers(text: pa.Array | pa.ChunkedArray, decimal: str | None = ".") -> np.ndarray | None:
    """As `rounded_numbers`, but None also if a whole number would lose digits."""
    numbers = rounded_numbers(text, decimal)
    if numbers is None or (has_long_integers(numbers) and matches(text, r"^-?\d{16,}$").any()):
        return None
    return numbers


def rounded_numbers(
    text: pa.Array | pa.ChunkedArray, decimal: str | None = "."
) -> np.ndarray | None:
    """The quick way: float64 if every cell is blank or written as a program would write it."""
    first = text[0].as_py() if len(text) else None
    if first and _STARTS_AS_WORD.match(first) and first not in USUAL_BLANKS:
        return None
    if decimal != "." and pc.any(pc.match_substring(text, ".")).as_py():
        return None
    if decimal == ",":
        text = pc.replace_substring(text, ",", ".")
    # A cast that fails is slow, so most columns of words are turned away by their first cells.
    if len(text) > _PROBED_CELLS and rounded_numbers(text[:_PROBED_CELLS]) is None:
        return None
    blank = pc.is_in(text, pa.array(USUAL_BLANKS, text.type))
    if pc.any(blank).as_py():
        text = pc.if_else(blank, None, text)
    try:
        return np.asarray(text.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def parse_numbers(name: str, text: pa.ChunkedArray, form: NumberFormat) -> np.ndarray:
    """float64, with NaN for blanks and words. Digits that make no number are an error."""
    plain = rounded_numbers(text, form.decimal)
    return (
        NumberParser(text).numbers(name, form) if plain is None else as_fractions(name, plain, form)
    )


def qualified_cells(text: pa.ChunkedArray, form: NumberFormat) -> list[str]:
    """A few of the numbers that have a flag or a qualifier."""
    if rounded_numbers(text, form.decimal) is not None:
        return []
    cells = pc.utf8_trim_whitespace(text.unique())
    pattern = _QUALIFIERS if form.unit else f"{_QUALIFIERS}|{_FLAGS}"
    cells = cells.filter(matches(cells, pattern))
    return cells.filter(matches(cells, r"\d"))[:3].to_pylist()


def as_fractions(name: str, bare: np.ndarray, form: NumberFormat) -> np.ndarray:
    """Numbers that lost their % sign: 5 and 0.05 are both 5% if the learnt sizes say so."""
    if form.unit != "%":
        return bare
    sizes = np.where(np.isfinite(bare), np.abs(bare), 0.0)
    are_fractions, are_points = sizes <= 1, np.zeros(len(bare), bool)
    if form.largest:
        with np.errstate(divide="ignore"):
            as_fraction, as_points = (
                np.maximum(form.smallest / reading, reading / form.largest).clip(1)
                for reading in (sizes, sizes / 100)
            )
        are_fractions = as_fraction * _CLEARLY_NEARER <= as_points
        are_points = as_points * _CLEARLY_NEARER <= as_fraction
    if not (settled := are_fractions | are_points).all():
        number = float(bare[row := int(settled.argmin())])
        raise CellError(
            name,
            row,
            f"the column holds percentages, and {number:g} may be {number:g}% or "
            f"{number * 100:g}%. Write its cells with the % sign.",
        )
    return np.where(are_points, bare / 100, bare)


class NumberParser(Parser[str]):
    """Numbers, by their decimal mark."""

    def __init__(self, text: pa.ChunkedArray) -> None:
        super().__init__(text, ACCOUNTING_ZERO.pattern)

    def _read_both_ways(self) -> dict[str, np.ndarray]:
        cells = pc.replace_substring_regex(self.cells, _MINUS_SIGNS, "-")
        cells = pc.replace_substring(cells, "\N{RIGHT SINGLE QUOTATION MARK}", "'")
        bare = pc.replace_substring_regex(cells, _QUALIFIERS, "")
        found = pc.extract_regex(bare, _PARTS)
        before, currency, inner, self.digits, exponent, unit, after = (
            part.fill_null("") for part in found.flatten()
        )
        self.units = _joined(currency, unit)
        #: Whether a cell says more than its number, and whether its unit may be a flag.
        self.qualified = np.asarray(pc.not_equal(bare, cells))
        self.flagged = matches(bare, _FLAGS)
        signs = _joined(before, inner, after)
        sign = np.select(
            [is_among(signs, ["", "+"]), is_among(signs, ["-", "()"])], [1.0, -1.0], np.nan
        )
        by_mark = {mark: sign * _read(self.digits, exponent, mark) for mark in ".,"}
        infinite = matches(cells, "(?i)^[-+]?inf(inity)?$")
        for reading in by_mark.values():
            reading[infinite] = np.where(matches(cells.filter(infinite), "^-"), -np.inf, np.inf)
        return by_mark

    def format(self, usual: NumberFormat) -> NumberFormat:
        """The column's own format. `usual` is what holds where its cells prove nothing."""
        proven = self.proven()
        decimal = next(iter(proven)) if len(proven) == 1 else usual.decimal
        trusted = len(proven) == 1 or (usual.grouped and not proven)
        grouped = trusted and decimal and matches(self.digits, f"[{_OTHER_MARK[decimal]}]").any()
        unit = self._unit()
        sizes = self._percentage_sizes(decimal or ".") if unit == "%" else ()
        return NumberFormat(decimal, bool(grouped), unit, *sizes)

    def _percentage_sizes(self, decimal: str) -> tuple[float, float]:
        sizes = np.abs(np.where(self.ambiguous, self.by_convention[decimal], self.either)) / 100
        counted = np.isfinite(sizes) & (sizes > 0)
        if not is_among(self.units.filter(counted), ["%"]).all():
            return 0, 0
        return float(sizes[counted].min()), float(sizes[counted].max())

    def _unit(self) -> str:
        units = self.units.filter(self.is_value & (self.either != 0))
        counts = {row["values"]: row["counts"] for row in units.value_counts().to_pylist()}
        commonest = max(filter(None, counts), key=counts.__getitem__, default="")
        # Among bare numbers, the k of 5k is no unit.
        is_sign = commonest == "%" or matches(pa.array([commonest]), f"^{_CURRENCY}$")[0]
        return commonest if is_sign or len(counts) == 1 else ""

    def readable(self, form: NumberFormat) -> np.ndarray:
        """Which cells are numbers in this column's unit."""
        bare = is_among(self.units, [""])
        fits = np.asarray(pc.equal(self.units, form.unit))
        if form.unit == "%" and not form.largest:  # a bare 0.12 is 12%, but 12 may be either
            bare = bare & (np.abs(self.either) <= 1)
        elif not form.unit:
            currency = matches(self.units, f"^{_CURRENCY}$")
            fits = fits | currency | self.flagged
        return self.is_value & (bare | fits)

    def numbers(self, name: str, form: NumberFormat) -> np.ndarray:
        self._refuse(
            name,
            self.has_digit & ~self.readable(form),
            f"is not a number{f' in {form.unit}' if form.unit else ''}, as the rest of the "
            "column is. Correct it, name it with --missing, or set the column's --type.",
        )
        numbers = self.magnitudes(name, form)
        if form.unit != "%":
            return numbers
        marked = is_among(self.units, ["%"])[self.rows]
        return np.where(
            marked, numbers / 100, as_fractions(name, np.where(marked, 0, numbers), form)
        )

    def magnitudes(self, name: str, form: NumberFormat) -> np.ndarray:
        """Each row's number, whatever its unit."""
        problem = "is not a number. Correct it, name it with --missing, or set the column's --type."
        self._refuse(name, self.has_digit & ~self.is_value, problem)
        numbers = self.either
        if self.ambiguous.any():
            unsettled = self.ambiguous
            if form.decimal:
                numbers = np.where(self.ambiguous, self.by_convention[form.decimal], numbers)
                has_decimals = np.asarray(pc.match_substring(self.digits, form.decimal))
                unsettled = self.ambiguous & ~has_decimals & (not form.grouped)
            self._refuse(
                name,
                unsettled,
                "may have a decimal mark or a thousands mark. "
                "Say which is the decimal mark with --decimal . or --decimal ,",
            )
        return numbers[self.rows]


def _joined(*parts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def _read(digits: pa.Array, exponent: pa.Array, decimal: str) -> np.ndarray:
    thousands = f"[{_OTHER_MARK[decimal]}' ]"
    lakhs = r"|[1-9]\d?(,\d\d)+,\d{3}" if decimal == "." else ""
    whole = rf"\d*|[1-9]\d{{0,2}}({thousands}\d{{3}})+{lakhs}"
    valid = matches(digits, rf"^({whole})([{decimal}]\d*)?$") & ~is_among(digits, [""])
    valid &= is_among(exponent, [""]) | ~np.asarray(
        pc.match_substring(digits, _OTHER_MARK[decimal])
    )
    bare = pc.replace_substring(pc.replace_substring_regex(digits, thousands, ""), ",", ".")
    return np.asarray(pc.if_else(valid, _joined(bare, exponent), None).cast(pa.float64()))


class DurationParser(Parser[bool]):
    """Seconds, by whether 12:30 has hours and minutes, and not minutes and seconds."""

    def _read_both_ways(self) -> dict[bool, np.ndarray]:
        seconds = np.full(len(self.cells), np.nan)
        for rows, parts in self._matching(
            self.cells, [f"^{pattern}$" for pattern in _DURATION_PATTERNS]
        ):
            sign = np.where(matches(parts.pop("sign"), "-"), -1, 1) if "sign" in parts else 1
            seconds[rows] = sign * sum(
                _quantities(parts[unit]) * _TIME_UNITS[unit][0] for unit in parts
            )
        has_two_parts = matches(self.cells, f"^{_TWO_PARTS}$")
        return {False: seconds, True: np.where(has_two_parts, seconds * 60, seconds)}

    def seconds(self, name: str) -> np.ndarray:
        self._refuse(
            name,
            self.has_digit & ~self.is_value,
            "is not a duration, as the rest of the column is. Correct it, name it with "
            "--missing, or set the column's --type.",
        )
        return self.either[self.rows]


def _quantities(text: pa.Array) -> np.ndarray:
    filled = pc.utf8_lpad(pc.replace_substring(text, ",", "."), 1, "0")
    return filled.cast(pa.float64()).to_numpy()
