"""Dates and times in their usual spellings, and the features that they become."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from automl.tables.readings import Readings
from automl.tables.values import coded, matches

_DAY = 86_400
_SERIAL_OF_1970 = 25_569
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, len(name))
}
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<zone_sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_NAMED_MONTH = rf"(?P<name>{'|'.join(_MONTHS)})\.?"
_NUMBERED_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
#: In `first` and `other`, either may be the day.
_CALENDARS = (
    r"(?P<year>\d{4})[-/.年](?P<month>\d\d?)[-/.月](?P<day>\d\d?)日?",
    rf"(?P<first>\d\d?)[-/](?P<other>\d\d?)[-/]{_YEAR}",
    r"(?P<first>\d\d?)\. ?(?P<other>\d\d?)\. ?(?P<year>\d{4})",
    r"(?P<first>\d\d)\.(?P<other>\d\d)\.(?P<year>\d\d)",
    rf"{_NUMBERED_DAY}[- /]?{_NAMED_MONTH},?[- /]?{_YEAR}",
    rf"{_NAMED_MONTH}[- ]{_NUMBERED_DAY},?[- ]{_YEAR}",
    r"(?P<year>(?:19|20)\d\d)[-/](?P<month>\d\d)",
    r"(?P<month>\d\d?)/(?P<year>(?:19|20)\d\d)",
    rf"{_NAMED_MONTH},?[- ](?P<year>\d{{4}})",
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
)
_PATTERNS = (
    *(rf"^{_WEEKDAY}{calendar}(?:(?:t|,? +){_CLOCK})?$" for calendar in _CALENDARS),
    f"^{_CLOCK}$",
)
_ABSENT_PARTS = {"year": 1970, "month": 1, "day": 1} | dict.fromkeys(
    ["first", "other", "hour", "minute", "second", "half", "zone_sign", "zone_hour", "zone_minute"],
    0,
)
_WORDS = {"name": _MONTHS, "half": {"am": 1, "pm": 2}, "zone_sign": {"+": 1, "-": -1}}


#: Each takes datetime64 days.
_CALENDAR_FEATURES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "month": lambda days: days.astype("datetime64[M]").astype(np.int64) % 12 + 1,
    "day": lambda days: (days - days.astype("datetime64[M]")).astype(np.int64) + 1,
    "weekday": lambda days: (days.astype(np.int64) + 3) % 7,
}


def useful_features(seconds: np.ndarray) -> tuple[str, ...]:
    if not ((seconds < 0) | (seconds >= _DAY)).any():  # times of day with no date
        return ("hour",)
    days = seconds / _DAY
    return ("days", *_CALENDAR_FEATURES, *["hour"] * bool((days > np.floor(days)).any()))


def _calendar(whole_days: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Days to look up, and each row's place among them or -1. Row by row would be slow."""
    first, last = (extreme.reduce(whole_days, initial=np.nan) for extreme in (np.fmin, np.fmax))
    if last - first < len(whole_days):
        days, places = np.arange(first, last + 1), np.fmax(whole_days - first, -1).astype(np.intp)
    else:
        distinct = coded(whole_days)
        days, places = np.array(distinct.labels), distinct.codes
    return days.astype(np.int64).astype("datetime64[D]"), places


def date_features(seconds: np.ndarray, names: Iterable[str]) -> list[np.ndarray]:
    days = seconds / _DAY
    whole_days = np.floor(days)
    calendar, places = _calendar(whole_days)

    def feature(name: str) -> np.ndarray:
        if name in _CALENDAR_FEATURES:
            by_day = np.append(_CALENDAR_FEATURES[name](calendar), np.nan)
            return by_day.astype(np.float32).take(places)
        return days if name == "days" else (seconds - whole_days * _DAY) / 3600

    return [feature(name) for name in names]


def to_seconds(dates: np.ndarray) -> np.ndarray:
    microseconds = dates.astype("datetime64[us]", copy=False)
    seconds = microseconds.view(np.int64) / 1e6
    seconds[np.isnat(dates)] = np.nan
    return seconds


def iso_dates(text: pa.ChunkedArray) -> np.ndarray | None:
    """The quick way, for a column of ISO 8601 dates."""
    text = pc.if_else(pc.equal(text, ""), None, text)
    for zone in (None, "UTC"):
        try:
            text[:64].cast(pa.timestamp("us", zone))  # a long cast is slow to fail
            return text.cast(pa.timestamp("us", zone)).to_numpy()
        except pa.ArrowInvalid:
            continue
    return None


def parse_dates(name: str, text: pa.ChunkedArray, day_first: bool | None) -> np.ndarray:
    """Seconds since 1970, in UTC if a zone is given, with NaN for blanks and words."""
    dates = iso_dates(text)
    return DateReadings(text).seconds(name, day_first) if dates is None else to_seconds(dates)


class DateReadings(Readings[bool]):
    """Seconds since 1970, by whether the day comes first."""

    def _read_both_ways(self) -> dict[bool, np.ndarray]:
        by_order = {order: np.full(len(self.cells), np.nan) for order in (True, False)}
        lower, unread = pc.utf8_lower(self.cells), np.flatnonzero(self.has_digit)
        for pattern in _PATTERNS:
            if not len(unread):
                break
            found = pc.extract_regex(lower.take(unread), pattern)
            if (matched := np.asarray(found.is_valid())).any():
                parts = _numbered_parts(found.filter(matched))
                for day_first, seconds in by_order.items():
                    seconds[unread[matched]] = _seconds(parts, day_first)
                unread = unread[~matched]
        # A spreadsheet that has lost a column's format shows days since 30 December 1899.
        serials = unread[matches(self.cells.take(unread), r"^[1-6]\d{4}(\.\d+)?$")]
        days = self.cells.take(serials).cast(pa.float64()).to_numpy() - _SERIAL_OF_1970
        for seconds in by_order.values():
            seconds[serials] = np.round(days * _DAY)
        return by_order

    def proven(self) -> set[bool]:
        # No country that writes dates with dots puts the month first.
        dotted = self.ambiguous & matches(self.cells, r"^\d+\.")
        return super().proven() or ({True} if dotted.any() else set())

    def order(self, day_first: bool | None) -> bool | None:
        """The column's own order. `day_first` is what holds where its cells prove nothing."""
        proven = self.proven()
        return day_first if not proven or day_first in proven else max(proven)

    def seconds(self, name: str, day_first: bool | None) -> np.ndarray:
        seconds = self.either if day_first is None else self.by_convention[day_first]
        order = {None: "", True: " with the day first", False: " with the month first"}[day_first]
        problem = f"is not a date{order}. Correct it, name it with --missing, or set --type."
        self._refuse(name, self.has_digit & np.isnan(seconds), problem)
        if day_first is None:
            problem = "may have the day or the month first. Use --day-first or --month-first."
            self._refuse(name, self.ambiguous, problem)
        return seconds[self.rows]


def _numbered_parts(found: pa.StructArray) -> dict[str, np.ndarray]:
    parts = {name: np.full(len(found), float(value)) for name, value in _ABSENT_PARTS.items()}
    for field, text in zip(found.type, found.flatten(), strict=True):
        if words := _WORDS.get(field.name):
            positions = pc.index_in(text, pa.array(list(words))).fill_null(-1).to_numpy()
            numbers = np.array([*words.values(), 0.0])[positions]
        else:
            numbers = pc.utf8_lpad(text, 1, "0").cast(pa.float64()).to_numpy()
        parts["month" if field.name == "name" else field.name] = numbers
    if found.type.get_field_index("first") >= 0:
        del parts["day"], parts["month"]
    return parts


def _seconds(parts: dict[str, np.ndarray], day_first: bool) -> np.ndarray:
    day = parts.get("day", parts["first" if day_first else "other"])
    month = parts.get("month", parts["other" if day_first else "first"])
    year, hour, half = parts["year"], parts["hour"], parts["half"]
    year = year + np.select([year < 69, year < 100], [2000, 1900], 0)  # as POSIX reads two digits
    months = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    start, end = (edge.astype("datetime64[D]").astype(np.int64) for edge in (months, months + 1))
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start)
    valid &= (hour <= np.where(half > 0, 12, 24)) & (parts["minute"] < 60) & (parts["second"] < 61)
    hour = np.where(half > 0, hour % 12 + 12 * (half - 1), hour)
    zone = parts["zone_sign"] * (parts["zone_hour"] * 60 + parts["zone_minute"])
    clock = (hour * 60 + parts["minute"] - zone) * 60 + parts["second"]
    return np.where(valid, (start + day - 1) * _DAY + clock, np.nan)
