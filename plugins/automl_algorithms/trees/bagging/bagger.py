"""Growing deep trees on weighted rows, one tree to a thread."""

from functools import cache

import numpy as np

import automl
from automl_algorithms._numba.intrinsics import acquire, stack
from automl_algorithms._numba.maths import random_below, splitmix
from automl_algorithms._numba.routines import entry, routine
from automl_algorithms._numba.simd import LANES, full, store
from automl_algorithms._numba.structs import Bytes
from automl_algorithms._numba.threads import ThreadTeam
from automl_algorithms.trees.bagging.impurity import N_CODES, NodeSample, order_levels, search_codes
from automl_algorithms.trees.bagging.rounding import RoundingGrid
from automl_algorithms.trees.bagging.sampling import (
    MAX_PENDING_NODES,
    BaggingState,
    DeepGrower,
    PendingNode,
    draw_rows,
    evaluate_node,
)
from automl_algorithms.trees.binning.dataset import Dataset
from automl_algorithms.trees.binning.layout import column_of
from automl_algorithms.trees.forest import (
    IN_SET,
    MISSING_RIGHT,
    SET_BYTES,
    Forest,
    Tree,
    Trees,
    empty_forest,
    goes_right,
    reserve,
)
from automl_algorithms.trees.histogram import gradient_of, hessian_of
from automl_algorithms.trees.monotone import Subtree, make_monotone
from automl_algorithms.trees.pacing import BatchTimer
from automl_algorithms.trees.partition import partition
from automl_algorithms.trees.splitting import NO_SPLIT

#: Unpenalised trees would use sets of more levels than this to memorise single rows.
MAX_NATIVE_LEVELS = 32
_LEAF_VALUES_PER_BATCH = 1 << 21
_MAX_TREES_PER_BATCH = 512


@routine
def _try_random_cut(grower: DeepGrower, feature: int, column: Bytes) -> bool:
    """Draw a cut between the node's lowest and highest bin. Return whether it is the new best."""
    sample, lowest, highest = grower.sample, N_CODES, 0
    for index in range(sample.count):
        bin = column[sample.rows[index]]
        lowest, highest = min(lowest, bin), max(highest, bin)
    if lowest == highest:
        return False
    cut, sides = (
        lowest + random_below(grower.key, -2 - feature, highest - lowest),
        stack(np.uint8, N_CODES),
    )
    for code in range(N_CODES):
        sides[code] = code > cut
    if not search_codes(sample, column, sides, 2):
        return False
    sample.cut, sample.saw_missing = cut, lowest == 0
    return True


@routine
def _try_feature(bagging: BaggingState, grower: DeepGrower, feature: int, members: Bytes) -> None:
    bins, sample = bagging.bins, grower.sample
    column, size = column_of(bins, feature), bins.spans[feature].size
    if feature >= bins.n_ordered:
        codes = stack(np.uint8, N_CODES)
        order_levels(sample, column, size, random_below(grower.key, -feature, sample.n_runs), codes)
        if search_codes(sample, column, codes, size):
            grower.feature, grower.test = feature, IN_SET
            store(members, full(SET_BYTES, 0, np.uint8))
            for level in range(size):
                members[level >> 3] |= (codes[level] > sample.cut) << (level & 7)
        return
    if bagging.random_cuts:
        is_best = _try_random_cut(grower, feature, column)
    else:
        is_best = search_codes(sample, column, bagging.codes, size)
    if is_best:
        grower.feature, grower.test = feature, sample.cut
        # If the node has no missing values, those that come later follow most of its rows.
        if not sample.saw_missing and 2 * sample.left_weight < sample.weight:
            grower.test += MISSING_RIGHT - 1
    if bagging.random_cuts:
        return
    missing_last = bagging.codes + (size - 1) * N_CODES
    if sample.saw_missing and search_codes(sample, column, missing_last, size):
        grower.feature, grower.test = feature, sample.cut + MISSING_RIGHT


@routine
def _try_constrained(
    bagging: BaggingState, grower: DeepGrower, feature: int, members: Bytes
) -> None:
    """As `_try_feature`, but the feature's best split is dropped if it goes the wrong way."""
    bins, sample = bagging.bins, grower.sample
    score, earlier_feature, earlier_test = sample.score, grower.feature, grower.test
    _try_feature(bagging, grower, feature, members)
    if grower.feature != feature or not grower.test:
        return
    column, right, whole = bins.columns + feature * bins.stride, 0, 0
    for index in range(sample.count):
        whole += sample.cells[index]
        right += sample.cells[index] * goes_right(grower.test, members, column[sample.rows[index]])
    rise = gradient_of(right) * hessian_of(whole) - gradient_of(whole) * hessian_of(right)
    if bagging.signs[feature] * rise < 0:
        sample.score, grower.feature, grower.test = score, earlier_feature, earlier_test


@routine
def _find_split(bagging: BaggingState, grower: DeepGrower, members: Bytes) -> bool:
    """Try `max_features` random features, and more until one can be split."""
    features, n_features = grower.features, bagging.bins.n_features
    grower.feature, grower.sample.score, grower.key = NO_SPLIT, -1.0, splitmix(grower.key, -1)
    # Any split of two rows is as good as another.
    wanted = bagging.max_features if grower.sample.count > 2 else 1
    for tried in range(n_features):
        if tried >= wanted and grower.feature != NO_SPLIT:
            break
        drawn = tried + random_below(grower.key, tried, n_features - tried)
        features[tried], features[drawn] = features[drawn], features[tried]
        if bagging.is_constrained and bagging.signs[features[tried]]:
            _try_constrained(bagging, grower, features[tried], members)
        else:
            _try_feature(bagging, grower, features[tried], members)
    return grower.feature != NO_SPLIT


@routine
def _write_split(forest: Forest, tree: Tree, grower: DeepGrower, node: PendingNode) -> None:
    splits, number, sample = forest.splits[tree.first_split], tree.n_splits, grower.sample
    split, before = splits[number], 0.0
    split.feature, split.test, split.leaf = grower.feature, grower.test, node.leaf
    split.left, split.right = 0, 0
    if node.parent >= 0 and node.leaf == node.parent + 1:
        splits[node.parent].right = number
    elif node.parent >= 0:
        splits[node.parent].left = number
    if grower.test == IN_SET:
        split.test += tree.n_sets
        tree.n_sets += 1
    for run in range(sample.n_runs):
        before += gradient_of(sample.run_totals[run]) ** 2 / sample.weight
    forest.gains[tree.first_split + number] = max(sample.score - before, 0.0) * grower.unit
    tree.n_splits += 1


@entry
def grow_deep_tree(bagging: BaggingState, index: int, worker: int) -> None:
    """Grow tree `index` of the batch depth first, in the memory of thread `worker`."""
    bins, forest, grower = bagging.bins, bagging.forest, bagging.growers[worker]
    sample, pending, height = grower.sample, grower.pending, 0
    grower.key = splitmix(bagging.seed, bagging.n_grown + index)
    for feature in range(bins.n_features):
        grower.features[feature] = feature
    root = pending[0]
    root.start, root.depth, root.leaf, root.parent = 0, 0, 0, -1
    root.count = draw_rows(bagging, grower)
    max_splits = min(root.count, 1 << min(bagging.max_depth, 32)) - 1
    tree = reserve(forest, index, max_splits, max_splits)
    tree.n_splits, tree.n_sets = 0, 0
    while height >= 0 and not acquire(bagging.team, "cancelled"):
        node, members = pending[height], forest.sets + (tree.first_set + tree.n_sets) * SET_BYTES
        sample.rows, sample.count = grower.rows + node.start, node.count
        is_mixed = evaluate_node(
            bagging, grower, forest.values + (tree.first_leaf + node.leaf) * forest.width
        )
        if not (
            is_mixed and node.depth < bagging.max_depth and _find_split(bagging, grower, members)
        ):
            forest.covers[tree.first_leaf + node.leaf] = node.count
            height -= 1
            continue
        _write_split(forest, tree, grower, node)
        column = bins.columns + grower.feature * bins.stride
        n_left = partition(column, grower.test, members, sample.rows, sample.count, grower.scratch)
        start, leaf, depth = node.start, node.leaf, node.depth + 1
        left_is_smaller = int(2 * n_left < sample.count)
        left, right = pending[height + left_is_smaller], pending[height + 1 - left_is_smaller]
        left.start, left.count, left.leaf = start, n_left, leaf
        right.start, right.count, right.leaf = start + n_left, sample.count - n_left, tree.n_splits
        left.depth = right.depth = depth
        left.parent = right.parent = tree.n_splits - 1
        height += 1
    if bagging.is_constrained and height < 0:
        make_monotone(forest, tree, bagging.signs, grower.subtrees)


@cache
def _code_tables() -> np.ndarray:
    tables = np.tile(np.arange(N_CODES, dtype=np.uint8), (N_CODES, 1))
    tables[1:] -= 1
    tables[:, 0] = np.arange(N_CODES)
    return tables


def _make_grower(data: Dataset) -> DeepGrower:
    # A last, partial vector gathers by whatever follows the rows, which must be rows too.
    n_rows = data.bins.n_rows + LANES + 1
    runs = np.empty((2, data.n_classes + 1), np.int64)
    return DeepGrower(
        sample=NodeSample(cells=np.empty(n_rows, np.int64), run_stops=runs[0], run_totals=runs[1]),
        rows=np.zeros(n_rows, np.int32),
        scratch=np.empty(n_rows, np.int32),
        weights=np.empty(n_rows, np.float32),
        node_weights=np.empty(n_rows, np.float32),
        node_targets=np.empty(n_rows, np.float32),
        features=np.empty(data.bins.n_features, np.int32),
        pending=np.empty(MAX_PENDING_NODES, PendingNode.dtype),
        subtrees=np.empty(0 if data.monotone is None else 2 * n_rows, Subtree.dtype),
    )


class Bagger:
    """Grows deep trees whose leaves hold a mean, or each class's share.

    Parameters
    ----------
    data : Dataset
    max_depth : int
        0 is no limit.
    max_features : int
        The features to try in each node.
    context : automl.FitContext

    Attributes
    ----------
    state : BaggingState
    batch : int
        The trees that the forest has room for.
    """

    def __init__(
        self, data: Dataset, max_depth: int, max_features: int, context: automl.FitContext
    ) -> None:
        bins, width, threads = (
            data.bins,
            max(data.n_classes, 2) if data.n_classes else 1,
            context.threads,
        )
        max_depth = min(max_depth or bins.n_rows, bins.n_rows)
        leaf_limit = min(2 ** min(max_depth, 31), bins.n_rows)
        #: About how many values a tree visits.
        self.work = bins.n_rows * (max_features + 4) * min(max_depth, bins.n_rows.bit_length())
        batch = min(_LEAF_VALUES_PER_BATCH // (leaf_limit * (width + 8)), _MAX_TREES_PER_BATCH)
        self.batch, self._context = max(1, batch // threads) * threads, context
        order = np.arange(bins.n_rows)
        if width > 2:
            order = np.argsort(data.targets[data.train_rows], kind="stable")
        self.state = BaggingState(
            bins=bins,
            team=ThreadTeam(capacity=threads),
            forest=empty_forest(self.batch, self.batch * leaf_limit, width),
            growers=DeepGrower.side_by_side([_make_grower(data) for _ in range(threads)]),
            targets=data.targets,
            weights=data.weights_of(data.train_rows).astype(np.float32),
            order=order.astype(np.int32),
            codes=_code_tables(),
            max_features=max_features,
            max_depth=max_depth,
            seed=context.seed % 2**63,
        )
        if data.monotone is not None:
            self.state.is_constrained, self.state.signs = True, data.monotone.astype(np.float32)
        if not data.n_classes:
            targets = data.targets[data.train_rows]
            self.state.lows, self.state.highs = RoundingGrid.of(targets).around(targets)
            self.state.rounds_leaves = True

    def drain(self) -> Trees:
        """Take the finished trees out of the forest, to make room for more."""
        self.state.n_grown += self.state.forest.n_trees
        return Trees.drain(self.state.forest)

    def run(self, n_trees: int) -> Trees:
        """Grow this many trees, or as many as the deadline allows."""
        state, threads = self.state, self._context.threads
        timer, parts = BatchTimer(self.work, self._context), []
        while True:
            count = min(timer.next_batch() * threads, self.batch, n_trees - state.n_grown)
            state.team.run(grow_deep_tree, state, count, timer.is_slow)
            state.forest.n_trees = count
            parts.append(self.drain())
            timer.finished(count // threads)
            if state.n_grown == n_trees or timer.is_out_of_time:
                return Trees.join(parts)
