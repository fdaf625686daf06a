"""One tree of a boosting round: from the rows' derivatives to the values of its leaves."""

from typing import Annotated, Any

import numpy as np

from automl_algorithms._numba.intrinsics import fetch_add, pointer_to, stack
from automl_algorithms._numba.maths import random_below, splitmix, uniform
from automl_algorithms._numba.routines import inline, routine
from automl_algorithms._numba.simd import (
    LANES,
    FloatVector,
    count_true,
    full,
    load,
    multiply_add,
    positions,
    store,
    store_selected,
    total,
    where,
)
from automl_algorithms._numba.structs import Doubles, Floats, Int32s, Int64s, Struct
from automl_algorithms._numba.threads import parallel_for
from automl_algorithms.trees.binning.layout import CELLS_PER_VECTOR
from automl_algorithms.trees.binning.mapper import BLOCK
from automl_algorithms.trees.boosting.line_search import weighted_quantile
from automl_algorithms.trees.boosting.row_sampling import (
    HESSIAN_SHARE,
    TERMS_OF_HEADROOM,
    THRESHOLD_ROWS,
    find_threshold,
    importances,
    reweighted,
)
from automl_algorithms.trees.forest import Forest, Tree
from automl_algorithms.trees.grower import (
    SYMMETRIC,
    Worker,
    build_shard_histogram,
    grow_by_level,
    grow_by_node,
    has_idle_threads,
    partition_last_splits,
    range_of,
    start_node,
    take_histogram,
    write_tree,
)
from automl_algorithms.trees.histogram import gradient_of, hessian_of, unpack
from automl_algorithms.trees.monotone import Subtree, make_monotone
from automl_algorithms.trees.objective import (
    PINBALL,
    LossState,
    column_sum,
    derivatives,
    fixed_point_scale,
    pack,
    rounding_noise,
    row_weights,
    to_fixed_point,
)
from automl_algorithms.trees.predictor import find_leaves
from automl_algorithms.trees.splitting import soft_threshold
from automl_algorithms.trees.transpose import TILE, transpose

#: What splits are chosen on. NEWTON is one output's derivatives, and two flags change it. RESIDUALS
#: puts the weights in place of hessians, which is least squares on the residuals. PROJECTION takes
#: a random projection of all outputs, for one tree with a vector in each leaf.
NEWTON, RESIDUALS, PROJECTION = 0, 1, 2
_MAX_HESSIAN = 2**31 - 1
_MAX_PENALTY = 2.0**55


class TreeParams(Struct):
    """`BoosterParams` in the dataset's stored units, as kernels read them."""

    criterion: int
    learning_rate: float
    max_delta_step: float
    l1: float
    l2: float
    gamma: float
    min_child_weight: float
    subsample: float
    gradient_subsample: float
    #: Whether leaves need sums of their own, as splits are chosen on other rows or derivatives.
    sums_leaves: bool
    n_sampled_features: int
    total_weight: float
    #: What the pinball loss estimates.
    quantile: float
    #: Under monotone constraints, each feature's direction.
    signs: Floats


class TreeJob(Struct, padded=True):
    """The tree that one thread leads."""

    tree_params: TreeParams
    objective: LossState
    forest: Forest
    worker: Worker
    tree: Tree
    output: int
    key: int
    gradient_scale: float
    hessian_scale: float
    root_total: int
    #: The arguments of `row_sampling.importances` and `row_sampling.reweighted`.
    hessian_ratio: float
    threshold: float
    #: (outputs,): each output's sign in the projection.
    projection: Doubles
    #: (outputs, 2): the fixed-point scales of each output's own derivatives.
    scales: Doubles
    #: (shards, leaves, sums_per_leaf), the leaves' packed sums. Several fill whole vectors.
    leaf_sums: Int64s
    sums_per_leaf: int
    #: Whether `_sum_leaves` leaves each training row's leaf in `row_leaves`.
    keeps_leaves: bool
    row_leaves: Int32s
    #: (threads, buffer_size): the residuals and the weights of the leaf that a thread searches.
    residuals: Floats
    residual_weights: Int32s
    buffer_size: int
    #: Scratch memory for `make_monotone`.
    subtrees: Annotated[Any, Subtree]


@inline
def _shard_rows(job: TreeJob, shard: int) -> tuple[int, int]:
    grower = job.worker.grower
    n_rows, n_shards = grower.bins.n_rows, grower.n_shards
    n_blocks = (n_rows + BLOCK - 1) // BLOCK
    stop = min(n_rows, n_blocks * (shard + 1) // n_shards * BLOCK)
    return n_blocks * shard // n_shards * BLOCK, stop


@inline
def _sampled_weights(job: TreeJob, row: int, stop: int) -> FloatVector:
    weights, subsample = row_weights(job.objective, row, stop), job.tree_params.subsample
    return where(uniform(job.key, row) < subsample, weights, 0.0) if subsample < 1 else weights


@inline
def _split_derivatives(job: TreeJob, row: int) -> tuple[FloatVector, FloatVector]:
    objective = job.objective
    if not job.tree_params.criterion & PROJECTION:
        gradients, hessians = derivatives(objective, job.output, row)
    else:
        gradients, hessians = full(LANES, 0, np.float32), full(LANES, 0, np.float32)
        for output in range(objective.n_outputs):
            gradient, hessian = derivatives(objective, output, row)
            gradients = multiply_add(gradient, job.projection[output], gradients)
            hessians += hessian
    on_residuals = job.tree_params.criterion & RESIDUALS
    return gradients, full(LANES, 1, np.float32) if on_residuals else hessians


@inline
def _list_sampled(cells: Int64s, row: int, rows: Int32s) -> int:
    """List those of 16 rows whose cells are not 0, and count them."""
    gradients, hessians = unpack(cells + row)
    is_sampled = ((gradients | hessians) < 0) | ((gradients | hessians) > 0)
    store_selected(rows, positions() + row, is_sampled)
    return count_true(is_sampled)


@routine
def _start_shard(job: TreeJob, shard: int, number: int) -> None:
    """Pack a shard's derivatives, list its sampled rows, and add them to the root."""
    grower, subsample = job.worker.grower, job.tree_params.subsample
    by_gradient = job.tree_params.gradient_subsample < 1
    start, stop = _shard_rows(job, shard)
    cells, rows, sums = grower.gradients, grower.rows, full(LANES, 0, np.int64)
    end = start if subsample < 1 or by_gradient else stop
    for row in range(start, stop, LANES):
        gradients, hessians = _split_derivatives(job, row)
        weights = _sampled_weights(job, row, stop)
        if by_gradient:
            importance = importances(gradients, hessians, weights, job.hessian_ratio)
            # The rows that `subsample` kept have draws below it.
            draws = (uniform(job.key, row) + 2.0**-25) * (1 / subsample)
            weights = reweighted(weights, importance, job.threshold, draws)
        gradients, hessians = gradients * job.gradient_scale, hessians * job.hessian_scale
        noise = rounding_noise(job.objective, job.key, row)
        pack(job.objective, gradients, hessians, weights, noise, cells + row)
        sums += load(cells + row, LANES)
        if subsample < 1 or by_gradient:
            end += _list_sampled(cells, row, rows + end)
        else:
            store(rows + row, positions() + row)
    fetch_add(job, "root_total", total(sums))
    owned = range_of(grower, 0, shard)
    owned.start, owned.count = start, end - start
    build_shard_histogram(job.worker, shard, number)


@routine
def _choose_threshold(job: TreeJob) -> None:
    """Estimate the threshold of sampling by gradient, from runs of rows all over the table."""
    n_rows, sample = job.worker.grower.bins.n_rows, stack(np.float32, THRESHOLD_ROWS)
    n_runs = (n_rows + LANES - 1) // LANES
    n_taken = min(n_runs, THRESHOLD_ROWS // LANES)
    for run in range(n_taken):
        row = run * n_runs // n_taken * LANES
        gradients, hessians = _split_derivatives(job, row)
        weights = row_weights(job.objective, row, n_rows)
        store(sample + run * LANES, importances(gradients, hessians, weights, job.hessian_ratio))
    job.threshold = find_threshold(sample, n_taken * LANES, job.tree_params.gradient_subsample)


@routine
def _choose_scales(job: TreeJob) -> None:
    objective, tree_params, n_rows = job.objective, job.tree_params, job.worker.grower.bins.n_rows
    sizes, hessians = 0.0, 0.0
    for column in range(job.forest.width):
        output = job.output + column
        job.projection[column] = 2.0 * random_below(job.key, -1 - output, 2) - 1.0
        size = column_sum(objective, 1 + 2 * output, 0, n_rows)
        hessian = column_sum(objective, 2 + 2 * output, 0, n_rows)
        job.scales[2 * column] = fixed_point_scale(size)
        job.scales[2 * column + 1] = fixed_point_scale(hessian)
        sizes += size
        hessians += hessian
    if tree_params.criterion & RESIDUALS:
        hessians = tree_params.total_weight
    if tree_params.gradient_subsample < 1:
        job.hessian_ratio = HESSIAN_SHARE * sizes / hessians if sizes and hessians else 1.0
        _choose_threshold(job)
        # No row that is drawn by chance adds more than the threshold to the importances.
        sizes += TERMS_OF_HEADROOM / 2 * job.threshold
        hessians += TERMS_OF_HEADROOM / 2 * job.threshold / job.hessian_ratio
    job.gradient_scale, job.hessian_scale = fixed_point_scale(sizes), fixed_point_scale(hessians)


@routine
def _set_split_params(job: TreeJob) -> None:
    """Express the penalties in this tree's units, and draw its features."""
    tree_params, grower = job.tree_params, job.worker.grower
    split_params, n_features = grower.split_params, grower.bins.n_features
    split_params.l1 = min(tree_params.l1 * job.gradient_scale, _MAX_PENALTY)
    split_params.l2 = min(tree_params.l2 * job.hessian_scale, _MAX_PENALTY)
    split_params.gamma = (
        tree_params.gamma * job.gradient_scale * job.gradient_scale / job.hessian_scale
    )
    threshold = min(tree_params.min_child_weight * job.hessian_scale, _MAX_HESSIAN)
    split_params.min_hessian = max(1, int(np.ceil(threshold)))
    split_params.key = job.key
    wanted = tree_params.n_sampled_features
    for feature in range(n_features):
        split_params.allowed[feature] = (
            random_below(job.key, feature, n_features - feature) < wanted
        )
        wanted -= split_params.allowed[feature]


@inline
def _add_to_leaves(job: TreeJob, row: int, stop: int, leaves: Int32s, sums: Int64s) -> None:
    """Add 16 rows' derivatives to their leaves. Of several outputs, a row adds eight at a time."""
    objective, width, tile = job.objective, job.forest.width, stack(np.int32, TILE)
    weights, noise = _sampled_weights(job, row, stop), rounding_noise(objective, job.key, row)
    cells, count, step = pointer_to(np.int64, tile), min(LANES, stop - row), job.sums_per_leaf
    for first in range(0, width, CELLS_PER_VECTOR):
        for column in range(first, min(first + CELLS_PER_VECTOR, width)):
            gradients, hessians = derivatives(objective, job.output + column, row)
            gradients = gradients * job.scales[2 * column]
            hessians = hessians * job.scales[2 * column + 1]
            halves = tile + 2 * LANES * (column - first)
            store(halves, to_fixed_point(objective, hessians, weights, noise))
            store(halves + LANES, to_fixed_point(objective, gradients, weights, noise))
        if width == 1:
            for lane in range(count):
                sums[leaves[lane]] += (np.int64(tile[LANES + lane]) << 32) + tile[lane]
            return
        transpose(tile)  # what lies past the last output goes to sums that nothing reads
        for lane in range(count):
            own = sums + (leaves[lane] * step + first)
            added = load(cells + lane * CELLS_PER_VECTOR, CELLS_PER_VECTOR)
            store(own, load(own, CELLS_PER_VECTOR) + added)


@routine
def _sum_leaves(job: TreeJob, shard: int, number: int) -> None:
    """Sum each output's own derivatives in each leaf, where splits were chosen on others.

    A sample by gradient only chooses splits. Its noise in the leaves would raise the final error.
    """
    bins, size = job.worker.grower.bins, (job.tree.n_splits + 1) * job.sums_per_leaf
    sums, scratch = job.leaf_sums + shard * size, stack(np.int32, BLOCK)
    for index in range(size):
        sums[index] = 0
    start, stop = _shard_rows(job, shard)
    for first in range(start, stop, BLOCK):
        count = min(BLOCK, stop - first)
        leaves = job.row_leaves + first if job.keeps_leaves else scratch
        find_leaves(job.forest, job.tree, bins.columns + first, bins.stride, count, leaves)
        for row in range(0, count, LANES):
            _add_to_leaves(job, first + row, stop, leaves + row, sums)


@routine
def _set_values(job: TreeJob, n_shards: int) -> None:
    """leaf = -G / (H + lambda), times the learning rate."""
    tree_params, width, n_leaves = job.tree_params, job.forest.width, job.tree.n_splits + 1
    values = job.forest.values + job.tree.first_leaf * width
    for leaf in range(n_leaves):
        for column in range(width):
            sums = 0
            for shard in range(n_shards):
                sums += job.leaf_sums[(shard * n_leaves + leaf) * job.sums_per_leaf + column]
            gradient = soft_threshold(gradient_of(sums) / job.scales[2 * column], tree_params.l1)
            hessian = max(hessian_of(sums), 1) / job.scales[2 * column + 1]
            step = -gradient / (hessian + tree_params.l2)
            step = min(max(step, -tree_params.max_delta_step), tree_params.max_delta_step)
            values[leaf * width + column] = tree_params.learning_rate * step


@routine
def _search_leaf(job: TreeJob, leaf: int, number: int) -> None:
    """leaf = the residuals' quantile, shrunk by H / (H + lambda), times the learning rate."""
    grower, objective, tree_params = job.worker.grower, job.objective, job.tree_params
    residuals = job.residuals + number * job.buffer_size
    weights, count, weight = job.residual_weights + number * job.buffer_size, 0, 0
    by_row, cells = objective.predictions, grower.gradients
    for shard in range(grower.n_shards):
        owned = range_of(grower, grower.leaf_nodes[leaf], shard)
        rows = grower.rows + owned.start
        if objective.weighted or tree_params.gradient_subsample < 1:
            for index in range(owned.count):
                row_weight = hessian_of(cells[rows[index]])
                residuals[count], weights[count] = by_row[rows[index]], row_weight
                count, weight = count + (row_weight > 0), weight + row_weight
        else:
            for index in range(owned.count):
                residuals[count + index], weights[count + index] = by_row[rows[index]], 1
            count = weight = count + owned.count
    step = 0.0
    if count:
        hessian = hessian_of(job.leaf_sums[leaf]) / job.hessian_scale
        step = weighted_quantile(residuals, weights, count, weight, tree_params.quantile)
        step *= hessian / (hessian + tree_params.l2)
    job.forest.values[job.tree.first_leaf + leaf] = tree_params.learning_rate * step


@routine
def fit_tree(job: TreeJob, index: int, output: int, key: int) -> None:
    """Fit one tree to the current gradients and hessians.

    Parameters
    ----------
    job : TreeJob
    index : int
        The tree's position in the forest.
    output : int
        The first score that it adds to.
    key : int
        Seeds its random draws.
    """
    worker, tree_params = job.worker, job.tree_params
    grower = worker.grower
    job.output, job.key, job.root_total = output, splitmix(key, output), 0
    _choose_scales(job)
    _set_split_params(job)

    worker.small, worker.large, worker.is_parallel = 0, 0, has_idle_threads(grower.team)
    parallel_for(grower.team, _start_shard, job, grower.n_shards, worker.number)
    grower.n_nodes, grower.n_histograms, root = 1, 0, grower.nodes[0]
    start_node(grower, 0, job.root_total, 0)
    root.cells, root.n_rows = take_histogram(grower), 0
    for shard in range(grower.n_shards):
        root.n_rows += range_of(grower, 0, shard).count
    if grower.policy == SYMMETRIC:
        grow_by_level(worker)
    else:
        grow_by_node(worker)

    searches_leaves = job.objective.loss == PINBALL
    if searches_leaves:
        partition_last_splits(worker)
    gain_unit = job.hessian_scale / job.gradient_scale / job.gradient_scale
    job.tree = write_tree(grower, gain_unit, job.forest, index, job.leaf_sums)
    job.tree.output = output
    if searches_leaves:
        parallel_for(grower.team, _search_leaf, job, job.tree.n_splits + 1, worker.number)
    elif not tree_params.sums_leaves:
        _set_values(job, 1)
    else:
        parallel_for(grower.team, _sum_leaves, job, grower.n_shards, worker.number)
        _set_values(job, grower.n_shards)
    if grower.split_params.is_constrained:
        make_monotone(job.forest, job.tree, tree_params.signs, job.subtrees)
