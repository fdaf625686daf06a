"""Growing deep trees on weighted rows, one tree to a thread."""

import numpy as np

from automl_algorithms.trees.engine.bins import Bins
from automl_algorithms.trees.engine.forest import (
    IN_SET,
    MISSING_RIGHT,
    SET_BYTES,
    Forest,
    Tree,
    reserve,
)
from automl_algorithms.trees.engine.histogram import gradient_of, hessian_of
from automl_algorithms.trees.engine.impurity import N_CODES, Sample, order_levels, search_codes
from automl_algorithms.trees.engine.objective import fixed_point_scale
from automl_algorithms.trees.engine.partition import partition
from automl_algorithms.trees.engine.splitting import NO_SPLIT
from automl_algorithms.trees.native.lanes import full, store
from automl_algorithms.trees.native.machine import acquire, stack
from automl_algorithms.trees.native.maths import below, mix
from automl_algorithms.trees.native.routines import entry, routine
from automl_algorithms.trees.native.structs import Bytes, Floats, Int32s, Struct
from automl_algorithms.trees.native.team import Team

#: The smaller child is grown first, so no more nodes than this ever wait.
MOST_WAITING = 34


class Branch(Struct):
    """A node that waits to be grown."""

    start: int
    count: int
    depth: int
    leaf: int
    #: The split above it, or -1.
    parent: int


class Grower(Struct, padded=True):
    """One thread's memory, and the split that it has found."""

    sample: Sample
    rows: Int32s
    spare: Int32s
    #: Each row's weight times its number of draws.
    weights: Floats
    features: Int32s
    waiting: Branch
    key: int
    feature: int
    test: int
    #: Turns a score into a fall in impurity.
    unit: float


class Bagging(Struct):
    bins: Bins
    team: Team
    forest: Forest
    growers: Grower
    #: Standardised values or class numbers; and the rows, sorted by class.
    targets: Floats
    weights: Floats
    order: Int32s
    #: (256, 256): for each number of bins less 1, codes that put the missing values last.
    #: The row of 0 holds each bin as its own code.
    codes: Bytes
    bootstrap: bool
    max_features: int
    max_depth: int
    #: 0 lets a leaf have any weight.
    least_weight: float
    seed: int
    #: How many trees earlier batches have grown.
    n_grown: int


@routine
def _draw_rows(bagging: Bagging, grower: Grower) -> int:
    n_rows, weights, count = bagging.bins.n_rows, grower.weights, 0
    for row in range(n_rows):
        weights[row] = 0.0 if bagging.bootstrap else 1.0
    for draw in range(n_rows if bagging.bootstrap else 0):
        weights[below(grower.key, draw, n_rows)] += 1.0
    for index in range(n_rows):
        row = grower.rows[count] = bagging.order[index]
        count += weights[row] > 0
        weights[row] *= bagging.weights[row]
    return count


@routine
def _describe(bagging: Bagging, grower: Grower, values: Floats) -> bool:
    """Write the node's prediction, and pack its rows. Return whether their targets differ."""
    sample, targets, weights = grower.sample, bagging.targets, grower.weights
    rows, width = sample.rows, bagging.forest.width
    first, weight, moment, reach = np.float64(targets[rows[0]]), 0.0, 0.0, 0.0
    for index in range(sample.count):
        row = rows[index]
        weight += weights[row]
        moment += weights[row] * (targets[row] - first)
        reach = max(reach, abs(targets[row] - first))
    mean = first + moment / weight
    for column in range(width):
        values[column] = 0.0
    if width > 2 and not reach:
        values[int(first)] = 1.0
    elif width <= 2:
        values[0], values[width - 1] = 1 - mean, mean
    if not reach:
        return False

    scale = fixed_point_scale(weight)
    target_scale = 1.0 if width > 2 else 0.5 / reach
    sample.n_runs, sample.weight, total = 0, 0, 0
    for index in range(sample.count):
        row = rows[index]
        units = max(np.int64(weights[row] * scale + 0.5), 1)
        part = 1.0 if width > 2 else (targets[row] - mean) * target_scale
        sample.cells[index] = cell = (np.int64(np.rint(units * part)) << 32) + units
        total += cell
        if index + 1 == sample.count or (width > 2 and targets[rows[index + 1]] != targets[row]):
            sample.run_stops[sample.n_runs], sample.run_totals[sample.n_runs] = index + 1, total
            sample.n_runs += 1
            sample.weight += hessian_of(total)
            if width > 2:
                values[int(targets[row])] = hessian_of(total) / scale / weight
            total = 0
    sample.least_weight = max(1, int(min(0.9999 * bagging.least_weight * scale, sample.weight)))
    grower.unit = 1 / (scale * target_scale * target_scale)
    return sample.weight >= 2 * sample.least_weight


@routine
def _try_feature(bagging: Bagging, grower: Grower, feature: int, members: Bytes) -> None:
    bins, sample = bagging.bins, grower.sample
    column, size = bins.columns + feature * bins.stride, bins.spans[feature].size
    if feature >= bins.n_ordered:
        codes = stack(np.uint8, N_CODES)
        order_levels(sample, column, size, below(grower.key, -feature, sample.n_runs), codes)
        if search_codes(sample, column, codes, size):
            grower.feature, grower.test = feature, IN_SET
            store(members, full(SET_BYTES, 0, np.uint8))
            for level in range(size):
                members[level >> 3] |= (codes[level] > sample.cut) << (level & 7)
        return
    if search_codes(sample, column, bagging.codes, size):
        grower.feature, grower.test = feature, sample.cut
        # If the node has no missing values, those that come later follow most of its rows.
        if not sample.saw_missing and 2 * sample.left_weight < sample.weight:
            grower.test += MISSING_RIGHT - 1
    missing_last = bagging.codes + (size - 1) * N_CODES
    if sample.saw_missing and search_codes(sample, column, missing_last, size):
        grower.feature, grower.test = feature, sample.cut + MISSING_RIGHT


@routine
def _find_split(bagging: Bagging, grower: Grower, members: Bytes) -> bool:
    """Try `max_features` random features, and more until one can be split."""
    features, n_features = grower.features, bagging.bins.n_features
    grower.feature, grower.sample.score, grower.key = NO_SPLIT, -1.0, mix(grower.key, -1)
    for tried in range(n_features):
        if tried >= bagging.max_features and grower.feature != NO_SPLIT:
            break
        drawn = tried + below(grower.key, tried, n_features - tried)
        features[tried], features[drawn] = features[drawn], features[tried]
        _try_feature(bagging, grower, features[tried], members)
    return grower.feature != NO_SPLIT


@routine
def _write_split(forest: Forest, tree: Tree, grower: Grower, branch: Branch) -> None:
    splits, number, sample = forest.splits[tree.first_split], tree.n_splits, grower.sample
    split, before = splits[number], 0.0
    split.feature, split.test, split.leaf = grower.feature, grower.test, branch.leaf
    split.left, split.right = 0, 0
    if branch.parent >= 0 and branch.leaf == branch.parent + 1:
        splits[branch.parent].right = number
    elif branch.parent >= 0:
        splits[branch.parent].left = number
    if grower.test == IN_SET:
        split.test += tree.n_sets
        tree.n_sets += 1
    for run in range(sample.n_runs):
        before += gradient_of(sample.run_totals[run]) ** 2 / sample.weight
    forest.gains[tree.first_split + number] = max(sample.score - before, 0.0) * grower.unit
    tree.n_splits += 1


@entry
def grow_deep_tree(bagging: Bagging, index: int, worker: int) -> None:
    bins, forest, grower = bagging.bins, bagging.forest, bagging.growers[worker]
    sample, waiting, height = grower.sample, grower.waiting, 0
    grower.key = mix(bagging.seed, bagging.n_grown + index)
    for feature in range(bins.n_features):
        grower.features[feature] = feature
    root = waiting[0]
    root.start, root.depth, root.leaf, root.parent = 0, 0, 0, -1
    root.count = _draw_rows(bagging, grower)
    most_splits = min(root.count, 1 << min(bagging.max_depth, 32)) - 1
    tree = reserve(forest, index, most_splits, most_splits)
    tree.n_splits, tree.n_sets = 0, 0
    while height >= 0 and not acquire(bagging.team, "cancelled"):
        branch, members = waiting[height], forest.sets + (tree.first_set + tree.n_sets) * SET_BYTES
        sample.rows, sample.count = grower.rows + branch.start, branch.count
        is_mixed = _describe(
            bagging, grower, forest.values + (tree.first_leaf + branch.leaf) * forest.width
        )
        if not (
            is_mixed and branch.depth < bagging.max_depth and _find_split(bagging, grower, members)
        ):
            height -= 1
            continue
        _write_split(forest, tree, grower, branch)
        column = bins.columns + grower.feature * bins.stride
        n_left = partition(column, grower.test, members, sample.rows, sample.count, grower.spare)
        start, leaf, depth = branch.start, branch.leaf, branch.depth + 1
        left_is_smaller = int(2 * n_left < sample.count)
        left, right = waiting[height + left_is_smaller], waiting[height + 1 - left_is_smaller]
        left.start, left.count, left.leaf = start, n_left, leaf
        right.start, right.count, right.leaf = start + n_left, sample.count - n_left, tree.n_splits
        left.depth = right.depth = depth
        left.parent = right.parent = tree.n_splits - 1
        height += 1
