"""The distribution of each training column, and how far new rows have drifted from it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from automl.contract.objective import Objective, TargetTransform
from automl.contract.table import Table

if TYPE_CHECKING:
    from automl.tables.schema import Schema

#: A wider table gets no profile, which would outgrow its model.
MAX_COLUMNS = 2_000
_QUANTILES = np.array([1, *range(5, 100, 5), 99]) / 100
_MAX_LEVELS = 32
_MAX_SAMPLED_ROWS = 4_096
#: A column has drifted from this distance on, if chance cannot explain it at about 0.1%.
_MIN_DISTANCE, _CRITICAL_VALUE = 0.1, 1.95
#: Drift is gross if this share of a column is far beyond the training range, or that one is beyond.
_FAR_SHARE, _FAR_SPANS, _BEYOND_SHARE = 0.15, 0.5, 0.8
_MIN_FAR_ROWS, _MIN_BEYOND_ROWS = 3, 20
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class Reservoir:
    """A uniform sample of about `max_rows` at most of the rows of a stream.

    It depends on their positions alone, so two readings of one file keep the same rows.
    """

    def __init__(self, max_rows: int) -> None:
        self.n_seen, self._max_rows, self._rate = 0, max_rows, 1.0
        self._parts: list[list[np.ndarray]] = []
        self._draws: np.ndarray = np.empty(0)

    def choose(self, n_rows: int) -> np.ndarray:
        """Count the next rows, and give the positions among them to pass to `add`."""
        start, self.n_seen = self.n_seen, self.n_seen + n_rows
        while self.n_seen * self._rate > self._max_rows:
            self._rate /= 2
            self._parts = [[a[part[0] < self._rate] for a in part] for part in self._parts]
        draws: np.ndarray = np.arange(start, self.n_seen) * _GOLDEN_RATIO
        draws -= np.floor(draws)
        chosen = np.flatnonzero(draws < self._rate)
        self._draws = draws[chosen]
        return chosen

    def add(self, *arrays: np.ndarray) -> None:
        """Keep these values of the rows that `choose` last gave."""
        self._parts.append([self._draws, *arrays])

    def arrays(self) -> list[np.ndarray]:
        """What `add` was given, joined. It is empty if nothing was."""
        return [np.concatenate(pieces) for pieces in zip(*self._parts, strict=True)][1:]


class ColumnProfile(NamedTuple):
    """A feature's histogram. It is rounded, and leaves out the extremes, to give no row away."""

    #: The upper ends of all bins but the last: quantiles, or the commonest levels' codes.
    #: Dates, which always move on, and text have none.
    edges: Sequence[float]
    #: Each bin's share of the values that are not missing.
    shares: Sequence[float]
    missing: float
    #: Of a date's feature, the 1st and 99th percentiles.
    span: Sequence[float] = ()

    @classmethod
    def of(cls, values: np.ndarray, kind: str, n_levels: int) -> ColumnProfile:
        """Summarise a column as a histogram and a share of missing values."""
        known = np.sort(values[~np.isnan(values)])
        finite, edges = known[np.isfinite(known)], np.empty(0)
        if n_levels and kind != "text":
            edges = np.arange(min(n_levels - 1, _MAX_LEVELS), dtype=np.float64)
        elif kind in ("numeric", "datetime") and len(finite):
            edges = _rounded(finite[np.round(_QUANTILES * (len(finite) - 1)).astype(int)])
        missing = round(1 - len(known) / len(values), 4)
        span: list[float] = []
        if kind == "datetime" and len(edges):
            span, edges = edges[[0, -1]].tolist(), np.empty(0)
        return cls(edges.tolist(), _shares(known, edges).round(4).tolist(), missing, span)

    def draw(self, uniform: np.ndarray) -> np.ndarray:
        """Map uniform draws to values like those of training. It needs `edges`."""
        bins = np.searchsorted(np.cumsum(self.shares), uniform)
        return np.take(self.edges, bins, mode="clip")

    def sample(self, uniform: np.ndarray) -> np.ndarray:
        """As `draw`, with missing values as often as in training, and only those without edges."""
        missing = self.missing
        if not self.edges or missing == 1:
            return np.full(len(uniform), np.nan)
        return np.where(uniform < missing, np.nan, self.draw((uniform - missing) / (1 - missing)))


def _rounded(quantiles: np.ndarray) -> np.ndarray:
    """To three digits of their range, or of their own size if that is finer."""
    sizes = np.minimum(np.abs(quantiles), quantiles[-1] / 2 - quantiles[0] / 2)
    digits = [2 - math.floor(math.log10(size)) if size else None for size in sizes.tolist()]
    pairs = zip(quantiles.tolist(), digits, strict=True)
    return np.unique([value if n is None else round(value, n) for value, n in pairs])


def _shares(ranked: np.ndarray, edges: Sequence[float] | np.ndarray) -> np.ndarray:
    """The share of some sorted values in each bin."""
    ends = np.searchsorted(ranked, edges, "right")
    return np.diff(ends, prepend=0, append=len(ranked)) / max(len(ranked), 1)


@cache
def _spread(count: int) -> np.ndarray:
    """Fractions that cover 0 to 1 evenly, and with no period."""
    return np.arange(count) * _GOLDEN_RATIO % 1


class Profile:
    """A `ColumnProfile` for each feature of a table, made from `n_rows` of its rows."""

    def __init__(self, columns: Sequence[ColumnProfile], n_rows: int) -> None:
        self.columns, self.n_rows = columns, n_rows

    @staticmethod
    def sample(table: Table, max_rows: int) -> Table | None:
        """Copy the rows to make a profile from. None for a table that gets none."""
        if table.is_sparse or table.is_streamed or table.n_columns > MAX_COLUMNS:
            return None
        if table.n_rows <= max_rows:
            return table.take(np.arange(table.n_rows))
        return table.take((_spread(max_rows) * table.n_rows).astype(np.intp))

    @classmethod
    def of(cls, sample: Table, schema: Schema) -> Profile:
        """Profile each feature of a sample of rows."""
        kinds = [field.kind for field in schema.input_fields() for _ in field.columns()]
        features = zip(np.asarray(sample.dense(), np.float64).T, kinds, sample.columns, strict=True)
        columns = [ColumnProfile.of(x, kind, len(column.levels)) for x, kind, column in features]
        return cls(columns, sample.n_rows)

    def to_json(self) -> dict[str, Any]:
        """The form in which a saved model stores it."""
        return {"rows": self.n_rows, "columns": self.columns}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Profile:
        """Read what `to_json` gave."""
        return cls([ColumnProfile(*column) for column in stored["columns"]], stored["rows"])

    @cached_property
    def ranges(self) -> np.ndarray:
        """(2, features): the 1st and 99th percentiles, or infinities where they say nothing."""
        ends = [
            (c.edges[0], c.edges[-1]) if len(c.edges) > 1 else (-math.inf, math.inf)
            for c in self.columns
        ]
        return np.transpose(ends)


class Drift(NamedTuple):
    """A column whose distribution has changed."""

    column: str
    #: Its place among the table's features.
    feature: int
    #: From 0 to 1: the Kolmogorov-Smirnov distance, for categories the total variation distance,
    #: or the change in the share of missing values if that is larger.
    distance: float
    change: str


class DriftMonitor:
    """Compares the tables that it is shown, taken together, with a training profile."""

    def __init__(self, profile: Profile, schema: Schema) -> None:
        self._profile, self._schema = profile, schema
        self._reservoir = Reservoir(_MAX_SAMPLED_ROWS)
        #: Some of the rows seen, for `evaluate` to predict from.
        self.first_rows: Table | None = None

    def add(self, table: Table) -> None:
        """Take in the next rows."""
        if not table.is_sparse and table.n_rows:
            rows = table.take(self._reservoir.choose(table.n_rows))
            self._reservoir.add(rows.dense())
            self.first_rows = self.first_rows or (rows if rows.n_rows else None)

    def is_usual_gap(self, column: str, n_missing: int) -> bool:
        """Whether training makes this many missing values in an input column unsurprising."""
        share = self._profile.columns[self._schema.sources.index(column)].missing
        expected = share * self._reservoir.n_seen
        return share > 0 and n_missing <= 1.5 * expected + 3 * math.sqrt(expected) + 1

    def gross_drift(self) -> list[str]:
        """A sentence for each numeric column that is mostly unlike anything in training."""
        if self._reservoir.n_seen < _MIN_FAR_ROWS:
            return []
        [values], (low, high) = self._reservoir.arrays(), self._profile.ranges
        with np.errstate(over="ignore", invalid="ignore"):
            reach = _FAR_SPANS * (high - low)
            far = np.count_nonzero((values < low - reach) | (values > high + reach), axis=0)
        beyond = np.count_nonzero((values < low) | (values > high), axis=0)
        known = np.count_nonzero(values == values, axis=0)
        is_gross = far >= np.maximum(_FAR_SHARE * known, _MIN_FAR_ROWS)
        is_gross |= beyond >= np.maximum(_BEYOND_SHARE * known, _MIN_BEYOND_ROWS)
        return [
            f"Column {self._schema.sources[n]!r} has drifted: {beyond[n] / known[n]:.0%} of its "
            f"values are outside {low[n]:.6g} to {high[n]:.6g}, the range of 98% in training. "
            f"Their median is {np.nanmedian(values[:, n]):.6g}. Check its units."
            for n in np.flatnonzero(is_gross).tolist()
            if not self._schema.columns[n].levels
        ]

    def drift(self) -> list[Drift]:
        """The input columns that have drifted, each with its feature that moved most."""
        found = sorted(self._drifted_features(), key=lambda drift: drift.distance)
        return list({drift.column: drift for drift in found}.values())

    def _drifted_features(self) -> Iterator[Drift]:
        arrays, profile = self._reservoir.arrays(), self._profile
        for n, values in enumerate(arrays[0].T if arrays else ()):
            old, known = profile.columns[n], values[~np.isnan(values)]
            missing, source = 1 - len(known) / len(values), self._schema.sources[n]
            if abs(missing - old.missing) > _threshold(len(values), profile.n_rows):
                text = f"{missing:.0%} missing or unseen, and {old.missing:.0%} in training"
                yield Drift(source, n, abs(missing - old.missing), text)
            if not (len(known) and old.edges):
                continue
            changes = _shares(np.sort(known), old.edges) - old.shares
            sizes = len(known), profile.n_rows * (1 - old.missing)
            if levels := self._schema.columns[n].levels:
                distance, place = np.abs(changes).sum() / 2, int(np.abs(changes).argmax())
                is_rest = place == len(old.edges) < len(levels) - 1
                name = "the rare levels" if is_rest else repr(levels[place])
                before = old.shares[place]
                text = (
                    f"{name}: {before + changes[place]:.0%} of rows, and {before:.0%} in training"
                )
                # The noise of this distance grows with the number of levels.
                limit = _threshold(*sizes, math.sqrt(len(changes)) / 2)
            else:
                distance, limit = np.abs(changes.cumsum()).max(), _threshold(*sizes)
                before = float(old.draw(np.array(0.5)))
                text = f"median {np.median(known):.4g}, and about {before:.4g} in training"
            if distance > limit:
                yield Drift(source, n, float(distance), text)


def _threshold(n_new: float, n_training: float, extra: float = 0.0) -> float:
    noise = math.sqrt(1 / n_new + 1 / max(n_training, 1))
    return max(_MIN_DISTANCE, (_CRITICAL_VALUE + extra) * noise)


class TrainingSummary(NamedTuple):
    """What a saved model remembers of its training, so that it can be judged on new rows."""

    metric: str = ""
    #: By algorithm, the score to expect on new rows, and the ends of its interval or None.
    scores: dict[str, Sequence[float | None]] = {}  # noqa: RUF012
    #: The constant prediction: one value, or each class's share in the members' order.
    baseline: Sequence[float] = ()
    #: The columns that held the rows' weights and groups.
    weight: str | None = None
    group: str | None = None
    profile: Profile | None = None

    def to_json(self) -> dict[str, Any]:
        """The form in which a saved model stores it."""
        return self._asdict() | {"profile": self.profile and self.profile.to_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> TrainingSummary:
        """Read what `to_json` gave."""
        summary, profile = cls(**stored), stored.get("profile")
        return summary._replace(profile=Profile.from_json(profile) if profile else None)


def summarise(
    sample: Table | None, schema: Schema, baseline: Sequence[float], **fields: Any
) -> TrainingSummary:
    """Make a summary from `Profile.sample` and `constant_prediction`."""
    profile = Profile.of(sample, schema) if sample else None
    return TrainingSummary(baseline=baseline, profile=profile, **fields)


def constant_prediction(
    y: np.ndarray, weights: np.ndarray | None, n_classes: int, objective: Objective
) -> list[float]:
    """The constant that minimises a regression's loss, or the classes' shares."""
    if n_classes:
        totals = np.bincount(y, weights, n_classes)
        return (totals / totals.sum()).tolist()
    units = TargetTransform(log=objective.log_target)
    best = objective.best_constant(units.apply(y) if units.log else y, weights)
    return units.invert(np.array([best])).tolist()
