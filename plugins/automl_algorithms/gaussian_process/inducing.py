"""Synthetic inducing points, which follow the rows' distribution and reveal no single row.

The rows are microaggregated into disjoint groups, and points are drawn around the groups' centres.
Groups that overlapped would be linear equations that could be solved for the rows.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from automl_algorithms._numba.cache import kernel

_GROUP_ROWS = 3
#: Rows closer than this share of the usual spacing count as one.
_MIN_SPACING = 0.2
#: A row is an outlier if it is this many times as far from its neighbours as they from theirs.
_MAX_ISOLATION = 3.0
#: The points' distance from a centre, as a share of its group's radius.
_SPREAD = 0.7
#: With many more points than distinct rows, their coefficients would determine the rows.
_ENOUGH_POINTS_PER_ROW, _MAX_POINTS_PER_ROW = 2, 3
#: Beyond this many, there are two points for three rows, which costs as much as an exact solve.
_CHEAP_POINTS = 500


class Inducing(NamedTuple):
    """A cell's (points, axes) inducing points."""

    points: np.ndarray
    #: The share that is lacking of the number of points that can fit every distinct row.
    shortfall: float


def inducing_points(
    rows: np.ndarray, random: np.random.Generator, is_rounded: bool = False
) -> Inducing:
    """Draw inducing points for the (rows, axes) projected rows of one cell.

    With `is_rounded` they keep only the bits that matter beside their noise, and compress well.
    """
    distinct = _distinct(rows)
    count = min(
        _MAX_POINTS_PER_ROW * len(distinct), len(rows), max(_CHEAP_POINTS, 2 * len(rows) // 3)
    )
    shortfall = max(0.0, 1 - count / (_ENOUGH_POINTS_PER_ROW * len(distinct)))
    return Inducing(_draw(distinct, count, random, is_rounded), shortfall)


def _draw(
    points: np.ndarray, count: int, random: np.random.Generator, is_rounded: bool
) -> np.ndarray:
    draws = random.standard_normal((count, points.shape[1]))
    groups = _groups(points).astype(np.float64)
    if not len(groups):
        return draws * math.sqrt(np.square(points).mean())
    # Independent draws can leave a gap among the points that cover the leftover rows.
    covering = draws[len(groups) :: len(groups) + 1]
    covering[:] = _stratified(covering, random)
    centres = groups.mean(axis=1)
    gaps = groups - centres[:, None]
    radii = np.sqrt(np.square(gaps).sum(axis=2).mean(axis=1))
    # All groups share one shape, since a group's own would show the directions of its rows.
    directions = (gaps / radii[:, None, None]).reshape(-1, points.shape[1])
    shape = directions.T @ directions + _GROUP_ROWS / points.shape[1] * np.eye(points.shape[1])
    draws = draws @ np.linalg.cholesky(shape / len(directions)).T
    # All groups together make one more, whose points cover the rows that were left over.
    radii = np.append(radii, math.sqrt(centres.var(axis=0).sum() + np.square(radii).mean()))
    centres = np.vstack([centres, centres.mean(axis=0)])
    owners = np.arange(count) % len(centres)
    spreads = _SPREAD * radii[owners, None]
    drawn = centres[owners] + spreads * draws
    if not is_rounded:
        return drawn
    steps = np.exp2(np.round(np.log2(spreads / math.sqrt(points.shape[1]))))
    return np.round(drawn / steps) * steps + 0.0  # which turns -0 into 0


def _stratified(draws: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A Latin hypercube sample in place of (n, axes) normal draws.

    It keeps their random mean. An exact centre, beside the table's mean, would reveal a row that
    is in no group.
    """
    ranks = draws.argsort(axis=0).argsort(axis=0)
    sample = ndtri((ranks + random.uniform(0.1, 0.9, draws.shape)) / len(draws))
    return sample + (draws - sample).mean(axis=0)


def _distinct(points: np.ndarray) -> np.ndarray:
    """One of each set of copies or near copies."""
    centred = points - points.mean(axis=0, dtype=np.float64)
    covariance = centred.T @ centred / len(points)
    if (variance := covariance.trace()) < 1e-20:
        return points[:1]
    dimensions = variance**2 / np.square(covariance).sum()
    spacing = math.sqrt(variance) * len(points) ** (-1 / dimensions)
    is_kept = np.ones(len(points), np.bool_)
    scratch = np.empty(len(points), np.float32)
    _drop_copies(_by_axis(points), (_MIN_SPACING * spacing) ** 2, scratch, is_kept)
    return points[is_kept]


def _groups(points: np.ndarray) -> np.ndarray:
    """(groups, rows, axes) of near neighbours, without the outliers. Sparse regions go first."""
    if len(points) < _GROUP_ROWS:
        return points[:0, None]
    nearest = np.empty((len(points), _GROUP_ROWS), np.int64)
    axes, scratch = _by_axis(points), np.empty(len(points), np.float32)
    excluded = np.zeros(len(points), np.float32)
    _find_groups(axes, np.arange(len(points)), excluded, False, scratch, nearest)
    radii_squared = np.square(points - points[nearest[:, -1]]).sum(axis=1)
    excluded[radii_squared > _MAX_ISOLATION**2 * radii_squared[nearest[:, -1]]] = np.inf
    count = _find_groups(
        axes, np.argsort(-radii_squared, kind="stable"), excluded, True, scratch, nearest
    )
    return points[nearest[:count]]


def _by_axis(points: np.ndarray) -> np.ndarray:
    return np.array(points.T, np.float32, order="C")


@kernel
def _add_squared_distances(axes: np.ndarray, index: int, out: np.ndarray) -> None:
    for axis in range(len(axes)):
        positions, own = axes[axis], axes[axis, index]
        for other in range(len(out)):
            gap = positions[other] - own
            out[other] += gap * gap


@kernel
def _drop_copies(axes: np.ndarray, limit: float, scratch: np.ndarray, is_kept: np.ndarray) -> None:
    for index in range(len(is_kept)):
        earlier, copies = scratch[:index], 0
        for other in range(index):
            earlier[other] = 0
        _add_squared_distances(axes, index, earlier)
        for other in range(index):
            copies += is_kept[other] & (earlier[other] <= limit)
        is_kept[index] = not copies


@kernel
def _find_groups(
    axes: np.ndarray,
    order: np.ndarray,
    excluded: np.ndarray,
    is_disjoint: bool,
    scratch: np.ndarray,
    out: np.ndarray,
) -> int:
    """Fill rows of `out` with each point and its nearest, and count them.

    `excluded` is infinite for a point that may not be taken, and otherwise 0.
    """
    count, last = 0, out.shape[1] - 1
    for index in order:
        if excluded[index]:
            continue
        for other in range(len(scratch)):
            scratch[other] = excluded[other]
        _add_squared_distances(axes, index, scratch)
        group, found, furthest = out[count], 0, np.inf
        for other in range(len(scratch)):
            if scratch[other] < furthest:
                place, found = min(found, last), found + 1
                while place and scratch[group[place - 1]] > scratch[other]:
                    group[place] = group[place - 1]
                    place -= 1
                group[place] = other
                if found > last:
                    furthest = scratch[group[last]]
        if found <= last:
            break
        count += 1
        if is_disjoint:
            for member in group:
                excluded[member] = np.inf
    return count
