"""Detects ids and dates that make the scores of random folds optimistic.

Any useful category scores worse on unseen levels, so that alone proves nothing. An id must also
show signs of naming individuals. A date must show that the target drifts.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from automl._utils.machine import one_blas_thread
from automl.contract.extensions import Metric
from automl.splits.probe import (
    MAX_ROWS,
    Folds,
    GroupMeans,
    LocalModel,
    MovingAverage,
    Neighbours,
    OptimisticSplit,
    Probe,
    explained_share,
    group_sums,
    one_hot,
    sample_groups,
    spline,
    standardised,
    subsample,
    target_matrix,
)
from automl.tables.checks.column_filters import (
    INDIVIDUAL_NAME,
    PLACE_NAME,
    TIME_NAME,
    entity_numbers,
    has_entity_name,
)
from automl.tables.problem import Problem
from automl.tables.types.values import Values, as_float, factorize, is_dates, is_durations, take

MIN_ROWS = 40
#: One sign is enough from `_MANY_GROUPS` on. Fewer groups, like the months, need two.
_MIN_GROUPS, _MANY_GROUPS = 5, 18
#: Words that the other columns tell apart are ambiguous from here up to `_MANY_GROUPS`.
_MIN_WORD_GROUPS = 10
#: Up to this count, codes and names that end in "id" are as usual for a category.
_MAX_CODED_LEVELS = 35
_MAX_SCREENED_COLUMNS, _MAX_ID_CANDIDATES = 100, 5
#: A table of ids has this many columns with many nominal levels, and this share of all its columns.
_MIN_CROSSED_IDS, _MIN_SHARE_OF_IDS = 3, 0.6
_MAX_COUNTED_ROWS = 50_000
#: A commoner number is a measurement's usual value, or its 0.
_MAX_SHARE_OF_CODE = 0.25
_SMALL_GROUP_ROWS, _SAMPLED_GROUP_ROWS = 10, 40
#: One word with a digit, such as S17 or a UUID, or a word and a number. Not a range, such as 20-29.
_CODE = re.compile(r"(?!\d{1,3}-\d{1,3}$)(?=.*\d)[\w#:/@-]+|[^\W\d]+ #?\d+|\S+@\S+")

_YEAR = 365.2425
_MIN_DATES, _MIN_PERIODS, _MAX_DATE_CANDIDATES = 6, 32, 3
_MIN_SERIES_ROWS, _SAMPLED_SERIES_ROWS = 6, 200
#: Scattered dates over more years than this are those of births or buildings, not of the rows.
_MAX_YEARS_OF_EVENTS = 25
#: Nothing but its name tells a count of periods from any other whole number.
_PERIOD_NAME = re.compile(r"(?i)(t|time|timestamp|date|day|week|month|year|period)(_?(no|index))?")


@dataclass(frozen=True, eq=False)
class Candidate:
    """A column whose values repeat."""

    name: str
    values: Values
    is_numeric: bool
    is_named: bool
    #: Whether its labels are codes, or whole numbers whose order says nothing of the target.
    has_codes: bool
    #: The share of the target that it explains, and its effective count of groups, in a sample.
    effect: float
    n_groups: float


def candidates(problem: Problem) -> list[Candidate]:
    """The columns that could be ids, the likeliest first."""
    n_rows = problem.table.n_rows
    rows = np.sort(np.random.default_rng(0).choice(n_rows, min(n_rows, MAX_ROWS), replace=False))
    targets, found, screened = target_matrix(problem, rows), [], 0
    for name, values in problem.raw.items():
        if name in problem.dates or is_dates(values) or is_durations(values):
            continue
        is_named = has_entity_name(name)
        if isinstance(values, np.ndarray) and not is_named:
            if screened >= _MAX_SCREENED_COLUMNS or _has_fractions(values[:100]):
                continue
            screened += 1
        if column := _candidate(name, values, rows, targets):
            found.append(column)
    return sorted(found, key=lambda c: (-c.is_named, c.is_numeric or not c.has_codes, -c.effect))


def _candidate(
    name: str, values: Values, rows: np.ndarray, targets: np.ndarray
) -> Candidate | None:
    cells = take(values, rows)
    if not isinstance(cells, np.ndarray):
        cells = factorize(cells)
        labels = [str(label) for label in cells.labels[:MAX_ROWS]]
        # Numbers are judged by their order, even if they are stored as text or as categories.
        if len(labels) == len(cells.labels) and all(as_float(x) is not None for x in labels):
            cells = np.array([*map(float, labels), np.nan])[cells.codes]
    if is_numeric := isinstance(cells, np.ndarray):
        if _has_fractions(cells):
            return None
        levels, groups, sizes = np.unique(cells, return_inverse=True, return_counts=True)
        known = np.isfinite(levels)
        has_codes = not (
            TIME_NAME.search(name)
            or groups.max() < 2
            or sizes[known].max() > _MAX_SHARE_OF_CODE * sizes[known].sum()
            or _is_heaped(levels[known], sizes[known])
            or _is_measured(groups, targets)
        )
    else:
        groups = cells.codes.astype(np.intp) + 1
        codes = [_CODE.fullmatch(label) for label in labels[:200]]
        has_codes = sum(map(bool, codes)) >= 0.9 * len(codes)
    sizes = np.bincount(groups)
    # How many other rows of the table share a row's value, on average.
    mean_group_size = sizes @ (sizes - 1) / len(rows) ** 2 * len(values)
    if np.count_nonzero(sizes) < 2 or mean_group_size < 0.1:
        return None
    effect, is_named = explained_share(groups, targets), has_entity_name(name)
    return Candidate(name, values, is_numeric, is_named, has_codes, effect, _effective_count(sizes))


def _has_fractions(numbers: np.ndarray) -> bool:
    return numbers.dtype.kind == "f" and bool((numbers > np.floor(numbers)).any())


def _is_heaped(levels: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether round numbers are far commoner than the rest, as where people write down amounts."""
    is_round = levels % 5 == 0
    if is_round.all() or np.count_nonzero(is_round) < _MIN_GROUPS:
        return False
    return bool(np.median(sizes[is_round]) > 2 * np.median(sizes[~is_round]))


def _is_measured(groups: np.ndarray, targets: np.ndarray) -> bool:
    """Whether neighbouring values have like targets, or are alike in how common they are."""
    sizes = np.bincount(groups)[:, None]
    effects = group_sums(groups, targets - targets.mean(axis=0)) / np.sqrt(sizes)
    # One odd value, such as a code for "unknown", must not hide the order of the rest.
    limit = np.quantile(np.abs(effects), 0.8)
    return _is_smooth(effects.clip(-limit, limit)) or _is_smooth(np.log(sizes / sizes.max()))


def _is_smooth(series: np.ndarray) -> bool:
    """Whether its lag-1 autocorrelation is significantly above 0."""
    series = series - series.mean(axis=0)
    noise = 2.5 / np.sqrt(len(series) + 15)
    return bool((series[1:] * series[:-1]).sum() > max(noise, 0.1) * (series**2).sum())


def crossed_ids(problem: Problem, columns: Sequence[Candidate], ids: Collection[str]) -> list[str]:
    """The columns of a table that consists mostly of ids, or nothing for any other table.

    A row of such a table links things, as a request does a resource and a manager, and is no
    measurement of any one of them. `ids` are those that the probe found.
    """
    inputs = set(problem.schema.inputs)
    columns = [column for column in columns if column.name in inputs]
    needed = max(_MIN_CROSSED_IDS, _MIN_SHARE_OF_IDS * len(inputs))
    if len(columns) < needed:
        return []
    rows = np.arange(0, problem.table.n_rows, problem.table.n_rows // _MAX_COUNTED_ROWS + 1)
    nominal = [c for c in columns if _is_nominal(c, take(c.values, rows), c.name in ids)]
    # Where the other ids are labels, a lone number with uneven counts is a quantity, as a route's
    # distance is.
    numbers = {c.name for c in nominal if isinstance(c.values, np.ndarray)}
    if len(numbers) == 1:
        nominal = [c for c in nominal if c.name not in numbers or c.is_named or c.name in ids]
    large = sorted(
        (c for c in nominal if c.n_groups > _MAX_CODED_LEVELS), key=lambda c: -c.n_groups
    )
    if len(nominal) < needed or len(large) < 2:
        return []
    # If all the others follow from the finest, they are one individual's traits.
    finest, *others = (factorize(take(c.values, rows)).codes.astype(np.intp) + 1 for c in large)
    if all(_is_constant_within(other, finest) for other in others):
        return []
    return [column.name for column in nominal]


def _is_nominal(column: Candidate, cells: Values, is_id: bool) -> bool:
    """Whether it has many levels in no order. Of codes, some are far commoner than the next."""
    if not isinstance(cells, np.ndarray):
        return bool(np.count_nonzero(factorize(cells).counts()) > _MAX_CODED_LEVELS)
    levels, sizes = np.unique(cells[np.isfinite(cells)], return_counts=True)
    if len(levels) <= _MAX_CODED_LEVELS:
        return False
    if column.is_named or is_id:
        return True
    commonest = np.argsort(-sizes, kind="stable")[:20]
    are_round = (levels[commonest] % 5 == 0).mean() > 0.6
    if are_round or TIME_NAME.search(column.name):
        return False
    sizes = sizes.clip(max=sizes[commonest[2]])  # a measurement too may have a common 0
    return bool(sizes[1:] @ sizes[:-1] < 0.6 * sizes @ (sizes - 1))


def detect_ids(
    problem: Problem, columns: list[Candidate], metric: Metric
) -> Iterator[OptimisticSplit]:
    """Each id that makes random folds optimistic, unless it is constant within an earlier id."""
    earlier: list[np.ndarray] = []
    n_probed = 0
    for column in columns:
        if n_probed == _MAX_ID_CANDIDATES:
            return
        if column.is_numeric and not (column.is_named or column.has_codes):
            continue
        needed = _MIN_GROUPS if column.is_named or column.has_codes else _MIN_WORD_GROUPS
        if column.n_groups < needed or (groups := entity_numbers(column.values)) is None:
            continue
        is_plain = not column.is_named and (column.is_numeric or not column.has_codes)
        if is_plain and any(_is_constant_within(groups, ids) for ids in earlier):
            continue
        n_probed += 1
        if optimistic := _probe_id(problem, column, groups, metric):
            earlier.append(groups)
            yield optimistic


def _effective_count(sizes: np.ndarray) -> float:
    """The number of equal groups that would be as hard to guess. A few large ones make it small."""
    shares = sizes[sizes > 0] / max(sizes.sum(), 1)
    return round(float(np.exp(-shares @ np.log(shares))), 6)


def _is_constant_within(groups: np.ndarray, ids: np.ndarray) -> bool:
    """Whether it is the same in all the rows of an id."""
    of_id = np.zeros(ids.max() + 1, groups.dtype)
    of_id[ids] = groups
    return bool((of_id[ids] == groups).mean() > 0.9)


@one_blas_thread()
def _probe_id(
    problem: Problem, column: Candidate, groups: np.ndarray, metric: Metric
) -> OptimisticSplit | None:
    sizes = np.bincount(groups)
    is_many = column.n_groups >= _MANY_GROUPS
    rows = subsample(problem, np.arange(len(groups)), groups, _SAMPLED_GROUP_ROWS)
    is_small = sizes[sizes <= _SMALL_GROUP_ROWS].sum() >= 0.9 * len(groups)
    groups = np.unique(groups[rows], return_inverse=True)[1]
    if len(rows) < MIN_ROWS or not _MIN_GROUPS <= groups.max() + 1 <= 0.95 * len(rows):
        return None
    probe = Probe(problem, rows, [column.name])
    is_recognised = _is_recognised(probe, groups)
    signs = column.is_named + is_recognised
    # Codes that give the target exactly, with no other sign of an id, are reported as a leak.
    if signs or column.name not in problem.leaks:
        signs += column.has_codes or (is_small and is_many)
    has_signs = signs >= (1 if is_many else 2)
    if not (has_signs or (is_recognised and column.n_groups >= _MIN_WORD_GROUPS)):
        return None
    # What a smooth curve explains is the effect of a measurement.
    is_measure = isinstance(column.values, np.ndarray) and not column.is_named
    curve = [spline(standardised(np.asarray(column.values)[rows]), 3)] if is_measure else []
    random, grouped = Folds.at_random(len(rows)), Folds.at_random(len(rows), groups)
    fits = probe.additive(random, *curve), probe.additive(grouped, *curve)

    def predict(own: list[LocalModel], shared: list[LocalModel]) -> tuple[np.ndarray, np.ndarray]:
        known = probe.stack(random, probe.members(random, fits[0], [*own, *shared]))
        return known, probe.stack(grouped, probe.members(grouped, fits[1], shared))

    means: list[LocalModel] = [GroupMeans(groups)]
    has_effect = probe.is_better(*predict(means, []))
    if not (has_effect or is_recognised or column.is_named):
        return None
    neighbours: list[LocalModel] = [Neighbours(probe.coordinates)] if probe.coordinates else []
    known, new = predict(means, neighbours)
    if not probe.is_better(known, new):
        return None
    if column.name not in problem.schema.inputs:
        # The id is no feature, so only the other columns can leak it.
        known = predict([], neighbours)[0]
        if not (column.is_named or is_recognised or probe.is_better(known, new)):
            return None
    scores = probe.score(metric, random, known), probe.score(metric, grouped, new)
    is_sure = (
        is_recognised
        or column.n_groups > _MAX_CODED_LEVELS
        or INDIVIDUAL_NAME.fullmatch(column.name)
    )
    # New rows come from the same places, and have the levels of a declared category.
    is_declared = getattr(column.values, "declared", False) and not column.is_named
    is_category = PLACE_NAME.search(column.name) or (is_declared and not is_recognised)
    is_ambiguous = bool(is_category or not (is_sure and has_signs))
    return OptimisticSplit(column.name, *scores, len(rows), is_ambiguous)


def _is_recognised(probe: Probe, groups: np.ndarray) -> bool:
    """Whether the other columns tell the groups apart: a row's nearest is mostly of its group."""
    shares = [explained_share(groups, points) for points in probe.coordinates]
    pairs = list(zip(probe.coordinates, shares, strict=True))
    # A category may bring a fact or two of its own, as a country does its population.
    n_constant = sum(share > 0.9999 for share in shares)
    telling = [
        points for points, share in pairs if share > 0.3 and (share <= 0.9999 or n_constant > 2)
    ]
    if len(telling) < 2:
        return False
    order = np.random.default_rng(0).permutation(len(groups))
    test, train = np.split(order, [min(200, len(order) // 5)])
    nearest = Neighbours(telling).nearest(train, test, 1)[:, 0]
    return bool((groups[nearest] == groups[test]).mean() >= 0.5)


@one_blas_thread()
def probe_duplicates(problem: Problem, first: np.ndarray, metric: Metric) -> OptimisticSplit | None:
    """The scores with identical rows on both sides and on one, if they clearly differ."""
    rows = sample_groups(problem, np.arange(len(first)), first, _SAMPLED_GROUP_ROWS)
    sets = np.unique(first[rows], return_inverse=True)[1]
    if sets.max(initial=0) < MIN_ROWS:
        return None
    probe = Probe(problem, rows, ())
    local: list[LocalModel] = [GroupMeans(sets)]
    local += [Neighbours(probe.coordinates)] if probe.coordinates else []
    both = Folds.at_random(len(rows)), Folds.at_random(len(rows), sets)
    known, new = (probe.stack(f, probe.members(f, probe.additive(f), local)) for f in both)
    if not probe.is_better(known, new):
        return None
    scores = probe.score(metric, both[0], known), probe.score(metric, both[1], new)
    return OptimisticSplit("", *scores, len(rows))


def times_of(problem: Problem, name: str) -> np.ndarray:
    """A date column in days, or a count of periods. Blanks are NaN."""
    return problem.dates[name] if name in problem.dates else np.asarray(problem.raw[name], float)


def detect_dates(
    problem: Problem, columns: Sequence[Candidate], ids: Collection[str], metric: Metric
) -> Iterator[OptimisticSplit]:
    """Each date that makes random folds optimistic, event times first."""
    periods = [
        name
        for name, values in problem.raw.items()
        if isinstance(values, np.ndarray)
        and values.dtype.kind in "iuf"
        and _PERIOD_NAME.fullmatch(name)
    ]
    found = []
    for name in dict.fromkeys([*problem.dates, *periods]):
        times = times_of(problem, name)
        known = times[np.isfinite(times)]
        distinct, counts = np.unique(known, return_counts=True)
        is_date = name in problem.dates
        if len(distinct) < (_MIN_DATES if is_date else _MIN_PERIODS):
            continue
        is_short, is_sorted = np.ptp(distinct) < _MAX_YEARS_OF_EVENTS * _YEAR, _is_sorted(known)
        is_event_time = _is_regular(distinct, counts) or (is_sorted and is_short)
        if is_event_time or is_sorted or (is_date and is_short):
            found.append((name, is_event_time))
    found.sort(key=lambda pair: not pair[1])
    for name, is_event_time in found[:_MAX_DATE_CANDIDATES]:
        series = _series(problem, [column for column in columns if column.name != name], ids)
        if optimistic := _probe_date(
            problem, name, is_event_time and name in problem.dates, series, metric
        ):
            yield optimistic


def _is_sorted(times: np.ndarray) -> bool:
    steps = np.diff(times)
    return bool(min((steps > 0).sum(), (steps < 0).sum()) <= 0.1 * np.count_nonzero(steps))


def _is_regular(distinct: np.ndarray, counts: np.ndarray) -> bool:
    """Whether times come at even steps with even numbers of rows, unlike random draws."""
    steps = np.diff(distinct)
    is_even = np.isclose(steps, np.median(steps), rtol=0.11).mean() >= 0.75
    return bool(is_even and (counts == np.median(counts)).mean() >= 0.75)


def _series(problem: Problem, columns: Sequence[Candidate], ids: Collection[str]) -> np.ndarray:
    """Each row's series in a panel: the combination of labels that best explains the target."""
    n_rows = problem.table.n_rows
    series, explained = np.zeros(n_rows, np.intp), 0.0
    rows = np.arange(0, n_rows, n_rows // 20_000 + 1)
    targets = target_matrix(problem, rows)
    labels = [c for c in columns if c.has_codes or c.is_named or not c.is_numeric]
    for column in sorted(labels, key=lambda c: (c.name not in ids, -c.effect))[
        :_MAX_DATE_CANDIDATES
    ]:
        if (groups := entity_numbers(column.values)) is None:
            continue
        crossed = np.unique(series * (groups.max() + 1) + groups, return_inverse=True)[1]
        share = explained_share(crossed[rows], targets)
        is_long = n_rows / (crossed.max() + 1) >= _MIN_SERIES_ROWS
        is_first_id = column.name in ids and not series.any()
        if is_first_id or (is_long and 1 - share < 0.9 * (1 - explained)):
            series, explained = crossed, share
    return series


def _seasons(days: np.ndarray) -> list[np.ndarray]:
    """Terms for each cycle that the dates go through more than once."""
    whole, span, terms = np.floor(days), np.ptp(days), []
    if span > 1.5:
        terms.append(one_hot(np.floor(24 * (days - whole) + 1e-6)))
    if span > 10:
        terms.append(one_hot(whole % 7))
    if span > 1.4 * _YEAR:
        angles = 2 * np.pi / _YEAR * days[:, None] * np.arange(1, 4)
        months = whole.astype(np.int64).astype("datetime64[D]").astype("datetime64[M]")
        terms += [np.sin(angles), np.cos(angles), one_hot(months.astype(np.int64) % 12)]
    return terms


@one_blas_thread()
def _probe_date(
    problem: Problem, name: str, is_event_time: bool, series: np.ndarray, metric: Metric
) -> OptimisticSplit | None:
    times = times_of(problem, name)
    rows = subsample(problem, np.flatnonzero(np.isfinite(times)), series, _SAMPLED_SERIES_ROWS)
    times, series = times[rows], np.unique(series[rows], return_inverse=True)[1]
    if len(rows) < MIN_ROWS or len(np.unique(times)) < _MIN_DATES:
        return None
    probe = Probe(problem, rows, [name, *problem.dates])
    seasons, trend = _seasons(times) if name in problem.dates else [], standardised(times)[:, None]
    means: list[LocalModel] = [GroupMeans(series)] if series.any() else []
    timeless = [*means, Neighbours(probe.coordinates)] if probe.coordinates else means
    local: list[LocalModel] = [MovingAverage(times, series, reach) for reach in (1, 4, 16)]
    if series.any():
        local.append(MovingAverage(times, np.zeros_like(series), 16))
    local.append(Neighbours([*probe.coordinates, 3 * trend]))

    def members(
        folds: Folds, terms: list[np.ndarray], local_models: Sequence[LocalModel]
    ) -> list[np.ndarray]:
        return probe.members(folds, probe.additive(folds, *terms), local_models)

    def predict(folds: Folds, extrapolates: bool) -> np.ndarray:
        found = members(folds, seasons, timeless) + members(folds, [], [*means, *local])
        if extrapolates:
            found += members(folds, [trend], means) + members(folds, [*seasons, trend], means)
        return probe.stack(folds, found)

    # A drift is what the seasons leave unexplained. A smooth curve is no drift either, unless the
    # date is the rows' event time: it is how an age or a tenure acts.
    random, forward = Folds.at_random(len(rows)), Folds.by_time(times)
    curve = [] if is_event_time else [spline(trend[:, 0], 7)]
    fitted = probe.additive(random, *seasons, *curve)
    stable = probe.members(random, fitted, timeless)
    drifting = stable + probe.members(random, fitted, local)
    if not probe.is_better(probe.stack(random, drifting), probe.stack(random, stable)):
        return None
    # Trees do not extrapolate, so along the event time even a linear trend is a drift.
    if not probe.is_better(*(predict(f, not is_event_time) for f in (forward.shuffled(), forward))):
        return None
    if name in problem.schema.inputs:
        among = probe.stack(random, drifting + members(random, [trend], local))
        later = predict(forward, extrapolates=True)
    else:
        among, later = (probe.stack(f, members(f, [], timeless)) for f in (random, forward))
    scores = probe.score(metric, random, among), probe.score(metric, forward, later)
    return OptimisticSplit(name, *scores, len(rows))
