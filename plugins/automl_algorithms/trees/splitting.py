"""Finding a node's best split in its histogram. All quantities are in fixed-point units."""

import numpy as np

from automl_algorithms._numba.intrinsics import pointer_to, stack
from automl_algorithms._numba.maths import random_below, splitmix
from automl_algorithms._numba.routines import inline, routine
from automl_algorithms._numba.simd import (
    LANES,
    FloatVector,
    IntVector,
    bits,
    convert,
    count_true,
    full,
    largest,
    load,
    maximum,
    minimum,
    multiply_add,
    positions,
    store,
    total,
    view,
    where,
)
from automl_algorithms._numba.structs import Bytes, Floats, Int32, Int32s, Int64s, Struct
from automl_algorithms.trees.binning.edges import MAX_BINS
from automl_algorithms.trees.binning.layout import BinnedData, CellRange
from automl_algorithms.trees.forest import MISSING_RIGHT
from automl_algorithms.trees.histogram import gradient_of, hessian_of, unpack

NO_SPLIT = -1
_LEVEL_BUFFER = MAX_BINS + 1 + 2 * LANES
_FEW_LEVELS = 16
_AT_THE_MEAN = 0
_LAST = 2**31 - 1


class SplitParams(Struct):
    """The penalties and constraints of one tree's splits, in its fixed-point units."""

    l1: float
    l2: float
    gamma: float
    min_hessian: int
    #: For each feature, whether this tree may split on it.
    allowed: Bytes
    #: The rows that a level needs to be placed on its own, in a column with many levels.
    min_level_rows: float
    #: A symmetric tree's gains are raised at random by up to this share. `key` fixes the draws.
    noise: float
    key: int
    random_cuts: bool
    #: Whether there are monotone constraints, and for each histogram cell the direction in which
    #: the split after it must move the score: 1, -1 or 0.
    is_constrained: bool
    cell_signs: Floats


class Node(Struct, padded=True):
    """A node of a growing tree: its packed sums, its histogram and its best split."""

    total: int
    cells: Int64s
    n_rows: Int32
    depth: Int32
    #: The left child, with the right one after it; 0 in a leaf.
    child: Int32
    #: The best split so far. `score` exceeds its gain by `offset`.
    feature: Int32
    test: int
    left: int
    score: float
    offset: float
    #: Gradients are measured from this many times the hessian.
    centre: float
    #: Under monotone constraints, the bounds on G / (H + lambda) in this node and below it.
    lower: float
    upper: float


@inline
def soft_threshold(gradient: float, l1: float) -> float:
    """Move a gradient towards 0 by `l1`, and no further."""
    return gradient - min(max(gradient, -l1), l1)


@inline
def bounded_ratio(node: Node, split_params: SplitParams, sums: int) -> float:
    """G / (H + lambda) of packed sums, within the node's bounds. A leaf's value is its negative."""
    gradient = soft_threshold(gradient_of(sums), split_params.l1)
    return min(max(gradient / max(hessian_of(sums) + split_params.l2, 1.0), node.lower), node.upper)


@routine
def prepare_search(node: Node, split_params: SplitParams) -> None:
    """Prepare the search, with the score that a split must beat.

    The gain is a small difference between large similarities. Measuring gradients from the
    parent's mean cancels the large part on paper, so float32 is enough for what is left.
    """
    gradient = soft_threshold(gradient_of(node.total), split_params.l1)
    hessian = max(hessian_of(node.total) + split_params.l2, 1.0)
    similarity = gradient * gradient / hessian
    node.centre = 0.0 if split_params.l1 else gradient / hessian
    node.offset = similarity if split_params.l1 else split_params.l2 * node.centre * node.centre
    rounding = 1e-6 * node.offset + 1e-11 * similarity
    node.score = np.float32(node.offset + split_params.gamma + rounding)  # type: ignore[assignment]
    node.feature = NO_SPLIT


@inline
def _side(
    node: Node, split_params: SplitParams, gradients: IntVector, hessians: IntVector
) -> tuple[FloatVector, FloatVector]:
    """One child's centred G and its H + lambda, whose similarity is G^2 / (H + lambda)."""
    gradient, hessian = (
        convert(gradients, np.float32),
        convert(hessians, np.float32) + split_params.l2,
    )
    if split_params.l1:
        gradient = gradient - minimum(maximum(gradient, -split_params.l1), split_params.l1)
    return multiply_add(hessian, -node.centre, gradient), hessian


@inline
def _bounded_scores(
    node: Node,
    split_params: SplitParams,
    left: FloatVector,
    left_weight: FloatVector,
    right: FloatVector,
    right_weight: FloatVector,
    signs: FloatVector,
) -> FloatVector:
    """The similarity at a ratio r is r (2 G - r (H + lambda)), and is highest at G / (H + lambda).

    Ratios are kept within the node's bounds. The score is 0 if they go against `signs`.
    """
    lower, upper = node.lower - node.centre, node.upper - node.centre
    left_ratio = minimum(maximum(left / left_weight, lower), upper)
    right_ratio = minimum(maximum(right / right_weight, lower), upper)
    scores = left_ratio * (left + left - left_ratio * left_weight)
    scores += right_ratio * (right + right - right_ratio * right_weight)
    # The bounds cost the undivided node something too, which the split is not charged for.
    weight = max(hessian_of(node.total) + split_params.l2, 1.0)
    free = soft_threshold(gradient_of(node.total), split_params.l1) / weight
    excess = free - bounded_ratio(node, split_params, node.total)
    is_pinned = (left_ratio == right_ratio) | (signs * (left_ratio - right_ratio) < 0.0)
    return where(is_pinned, 0.0, scores + weight * excess * excess)


@inline
def split_scores(
    node: Node,
    split_params: SplitParams,
    lefts: Int64s,
    moved: int,
    cell: int,
    is_constrained: bool,
) -> FloatVector:
    """Score 16 splits, with the cell `moved` from left to right. A child too light scores 0.

    `cell` is the first one's place in the histogram, or NO_SPLIT for sets of levels.
    """
    gradients, hessians = unpack(lefts)
    gradients, hessians = gradients - gradient_of(moved), hessians - hessian_of(moved)
    right_hessians = hessian_of(node.total) - hessians
    left, left_weight = _side(node, split_params, gradients, hessians)
    right, right_weight = _side(
        node, split_params, gradient_of(node.total) - gradients, right_hessians
    )
    if is_constrained:
        signs = full(LANES, 0, np.float32)
        if cell != NO_SPLIT:
            signs = load(split_params.cell_signs + cell, LANES)
        scores = _bounded_scores(node, split_params, left, left_weight, right, right_weight, signs)
    else:
        scores = multiply_add(left * left, right_weight, right * right * left_weight) / (
            left_weight * right_weight
        )
    return where(minimum(hessians, right_hessians) >= split_params.min_hessian, scores, 0.0)


@inline
def _scan(
    node: Node,
    split_params: SplitParams,
    lefts: Int64s,
    start: int,
    stop: int,
    moved: int,
    is_constrained: bool,
) -> int:
    best, best_cells = full(LANES, node.score, np.float32), full(LANES, 0, np.int32)
    cells = positions() + start
    for cell in range(start, stop, LANES):
        # Only sets of levels are scanned from 0: a histogram begins with spare cells.
        place = cell if start else NO_SPLIT
        scores = split_scores(node, split_params, lefts + cell, moved, place, is_constrained)
        better = (scores > best) & (cells < stop)
        best, best_cells = where(better, scores, best), where(better, cells, best_cells)
        cells += LANES
    if not bits(best > node.score):
        return -1
    node.score = largest(best)
    return -largest(where(best == node.score, 0 - best_cells, -stop))


@routine
def scan(
    node: Node, split_params: SplitParams, lefts: Int64s, start: int, stop: int, moved: int
) -> int:
    """The first best cell, if it beats the node's score, which it then replaces. Otherwise -1."""
    # Each call compiles to a loop of its own, with no test inside it.
    if split_params.is_constrained:
        return _scan(node, split_params, lefts, start, stop, moved, True)
    return _scan(node, split_params, lefts, start, stop, moved, False)


@routine
def record_cut(node: Node, bins: BinnedData, cell: int, missing_right: bool) -> None:
    """Record a cut, moved to the middle of the empty bins that follow it."""
    node.feature = bins.feature_of_cell[cell]
    span, lefts = bins.spans[node.feature], node.cells
    missing, end = lefts[span.first], cell + 1
    while end < span.first + span.size and lefts[end] == lefts[cell]:
        end += 1
    cut = (cell + end - 1) // 2 - span.first if cell > span.first else 0
    node.left = lefts[cell] - missing if missing_right else lefts[cell]
    # If the node has no missing values, those that come later follow most of its rows.
    if missing_right or (
        not missing and cut and 2 * hessian_of(node.left) < hessian_of(node.total)
    ):
        cut += MISSING_RIGHT - 1
    node.test = cut


@inline
def _random_cell(node: Node, span: CellRange, key: int) -> int:
    """The cut beside a row that is drawn by its hessian: after its bin, unless that is the last."""
    cells, whole = node.cells, hessian_of(node.total)
    drawn, cell, size = random_below(key, span.first, whole), np.int64(span.first), span.size + 0
    while size > 1:
        half = size >> 1
        cell += half * (hessian_of(cells[cell + half - 1]) <= drawn)
        size -= half
    return int(cell - (hessian_of(cells[cell]) == whole and cell > span.first))


@routine
def _search_random_cuts(
    node: Node, split_params: SplitParams, bins: BinnedData, first: int, stop: int
) -> None:
    key = splitmix(split_params.key, node.total)
    for feature in range(first, stop):
        if not split_params.allowed[feature]:
            continue
        span = bins.spans[feature]
        cell, missing = _random_cell(node, span, key), node.cells[span.first]
        if scan(node, split_params, node.cells, cell, cell + 1, 0) >= 0:
            record_cut(node, bins, cell, False)
        may_move = missing != 0 and cell > span.first
        if may_move and scan(node, split_params, node.cells, cell, cell + 1, missing) >= 0:
            record_cut(node, bins, cell, True)


@routine
def search_ordered(
    node: Node, split_params: SplitParams, bins: BinnedData, first: int, stop: int
) -> None:
    """Try every cut of these features, or a random one of each, with missing values on either side.

    Parameters
    ----------
    node : Node
        Receives the split, if it beats the node's score.
    split_params : SplitParams
    bins : BinnedData
    first, stop : int
        A range of ordered features.
    """
    if split_params.random_cuts:
        _search_random_cuts(node, split_params, bins, first, stop)
        return
    run = NO_SPLIT
    for feature in range(first, stop):
        if not split_params.allowed[feature]:
            continue
        span = bins.spans[feature]
        end = span.first + span.size
        if run == NO_SPLIT:
            run = span.first
        if feature + 1 == stop or not split_params.allowed[feature + 1]:
            cell = scan(node, split_params, node.cells, run, end, 0)
            if cell >= 0:
                record_cut(node, bins, cell, False)
            run = NO_SPLIT
    for feature in range(first, stop):
        span = bins.spans[feature]
        missing, end = node.cells[span.first], span.first + span.size - 1
        if missing and split_params.allowed[feature]:
            cell = scan(node, split_params, node.cells, span.first + 1, end, missing)
            if cell >= 0:
                record_cut(node, bins, cell, True)


@routine
def _sort_keys(
    node: Node, split_params: SplitParams, lefts: Int64s, size: int, keys: Int32s
) -> float:
    """Write an integer for each level that orders as its mean gradient, and ends in its bin.

    Return a bound on the score: that of giving every level a leaf of its own.
    """
    threshold = 1.0
    if size > _FEW_LEVELS:
        threshold = max(
            threshold, split_params.min_level_rows * hessian_of(node.total) / node.n_rows
        )
    bound = full(LANES, 0, np.float32)
    for first in range(0, size, LANES):
        level = positions() + first
        gradients, hessians = unpack(lefts + first)
        earlier_gradients, earlier_hessians = unpack(lefts + (first - 1))
        gradient = convert(gradients - where(level > 0, earlier_gradients, 0), np.float32)
        hessian = convert(hessians - where(level > 0, earlier_hessians, 0), np.float32)
        gradient = where(level < size, multiply_add(hessian, -node.centre, gradient), 0.0)
        hessian = where(level < size, hessian, 0.0)
        mean = gradient / (hessian + 1e-3)
        bound = multiply_add(mean, gradient, bound)
        word = view(mean, np.int32)
        key = (where(word < 0, word ^ _LAST, word) & ~255) | level
        store(keys + first, where(hessian >= threshold, key | 256, _AT_THE_MEAN))
    return 1.001 * (total(bound) + 2 * node.offset)


@inline
def _rank(keys: Int32s, count: int, key: int) -> int:
    rank = 0
    for first in range(0, count, LANES):
        rank += count_true(load(keys + first, LANES) < key)
    return rank


@routine
def search_levels(node: Node, split_params: SplitParams, bins: BinnedData, feature: int) -> None:
    """Search a categorical feature. If a set is best, keep its last key as the node's test.

    Levels are ordered by their mean gradient, and the best cut of that order is the best of all
    partitions (Fisher, 1958). A level with too few rows in the node sits at the node's mean.
    """
    span, keys = bins.spans[feature], stack(np.int32, _LEVEL_BUFFER)
    cells = node.cells + span.first
    if _sort_keys(node, split_params, cells, span.size, keys) <= node.score:
        return
    count = 0
    for level in range(span.size):
        keys[count] = keys[level]
        count += keys[level] != _AT_THE_MEAN
    store(keys + count, where(positions() > 0, full(LANES, _LAST, np.int32), _AT_THE_MEAN))
    in_order, lefts, pooled = (
        stack(np.int32, _LEVEL_BUFFER),
        stack(np.int64, _LEVEL_BUFFER),
        node.total,
    )
    for index in range(count):
        key = keys[index]
        rank, level = _rank(keys, count + 1, key), key & 255
        own = cells[level] - (cells[level - 1] if level else 0)
        in_order[rank], lefts[rank] = key, own
        pooled -= own
    rank = _rank(keys, count + 1, _AT_THE_MEAN)
    in_order[rank], lefts[rank] = _AT_THE_MEAN, pooled
    for index in range(count):
        lefts[index + 1] += lefts[index]
    cut = scan(node, split_params, lefts, 0, count, 0)
    if cut >= 0:
        node.feature, node.test, node.left = feature, in_order[cut], lefts[cut]


@routine
def write_set(node: Node, split_params: SplitParams, bins: BinnedData, members: Bytes) -> None:
    """Turn the key that `search_levels` kept into the set of bins that go right."""
    span, keys = bins.spans[node.feature], stack(np.int32, _LEVEL_BUFFER)
    _sort_keys(node, split_params, node.cells + span.first, span.size, keys)
    words = pointer_to(np.uint16, members)
    for first in range(0, MAX_BINS + 1, LANES):
        key = load(keys + first, LANES) if first < span.size else full(LANES, 0, np.int32)
        words[first >> 4] = bits(key > node.test)
