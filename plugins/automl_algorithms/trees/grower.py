"""Growing one tree from histograms: depth-wise, best-first or symmetric.

Rows are divided into shards, one for each thread, and a node owns a range in each shard. Threads
that work on one node therefore partition and sum their own rows, and share only histograms.
"""

import numpy as np

from automl_algorithms._numba.intrinsics import acquire, fetch_add, lowest_bit, stack
from automl_algorithms._numba.maths import splitmix, uniform
from automl_algorithms._numba.routines import inline, routine
from automl_algorithms._numba.simd import (
    LANES,
    bits,
    full,
    largest,
    load,
    multiply_add,
    positions,
    store,
    where,
)
from automl_algorithms._numba.structs import Bytes, Floats, Int32s, Int64s, Struct, aligned
from automl_algorithms._numba.threads import ThreadTeam, parallel_for
from automl_algorithms.trees.binning.layout import SECTION_CELLS, BinnedData, CellRange, column_of
from automl_algorithms.trees.forest import IN_SET, SET_BYTES, Forest, Tree, reserve
from automl_algorithms.trees.histogram import (
    LOOK_AHEAD,
    accumulate,
    add_rows,
    hessian_of,
    move_cells,
    section_cells,
)
from automl_algorithms.trees.partition import partition
from automl_algorithms.trees.splitting import (
    NO_SPLIT,
    Node,
    SplitParams,
    bounded_ratio,
    prepare_search,
    search_levels,
    search_ordered,
    split_scores,
    write_set,
)

#: The order of splits. SHALLOW_FIRST is depth-wise under a limit on leaves.
DEPTH_WISE, SHALLOW_FIRST, BEST_FIRST, SYMMETRIC = range(4)
#: The smaller child is grown first, so no more nodes than this ever wait for a thread.
MAX_PENDING = 33
#: The most splits that each thread adds to those made together, before subtrees are assigned.
PARALLEL_SPLITS = 12
_LARGE_NODE_ROWS = 4096
_SECTION_BUFFER = SECTION_CELLS + LANES


class Range(Struct):
    """The positions in `TreeGrower.rows` of a node's rows in one shard."""

    start: int
    count: int


class TreeGrower(Struct, padded=True):
    """The parameters, nodes and memory of one growing tree. `make_grower` allocates it."""

    bins: BinnedData
    team: ThreadTeam
    split_params: SplitParams
    policy: int
    max_depth: int
    max_leaves: int
    #: Each row's packed derivatives, and the rows in node order.
    gradients: Int64s
    rows: Int32s
    scratch: Int32s
    n_shards: int
    nodes: Node
    #: (nodes, shards) and (nodes, SET_BYTES)
    ranges: Range
    sets: Bytes
    #: The leaves that may still be split, and histograms for them.
    frontier: Int32s
    n_open: int
    histograms: Int64s
    n_histograms: int
    #: Two nodes for each section, in which threads write their best splits.
    candidates: Node
    n_nodes: int
    #: Once the tree is written, each leaf's node.
    leaf_nodes: Int32s


class Worker(Struct, padded=True):
    """One thread's memory, and the split that it is making. Workers lie side by side."""

    number: int
    grower: TreeGrower
    #: Cells that rows are added to, zero between nodes.
    partial_sums: Int64s
    #: Histograms for a subtree, one for each level.
    histograms: Int64s
    parent: int
    #: The child whose histogram is built, and the one that gets it by subtraction.
    small: int
    large: int
    #: Whether other threads help with this split.
    is_parallel: bool


@inline
def worker_at(worker: Worker, number: int) -> Worker:
    """Find thread `number`'s worker from any other."""
    return worker[number - worker.number]


@inline
def range_of(grower: TreeGrower, node: int, shard: int) -> Range:
    """Find a node's rows in one shard."""
    return grower.ranges[node * grower.n_shards + shard]


@inline
def has_idle_threads(team: ThreadTeam) -> bool:
    """Tell whether a `parallel_for` started now would get other threads."""
    return team.size > 1 and not team.busy


@inline
def can_split(grower: TreeGrower, node: Node) -> bool:
    """Tell whether a node is shallow and heavy enough to have two children."""
    heavy_enough = hessian_of(node.total) >= 2 * grower.split_params.min_hessian
    return heavy_enough and node.depth < grower.max_depth


@routine
def take_histogram(grower: TreeGrower) -> Int64s:
    """Take the next unused histogram of the tree's pool."""
    return grower.histograms + fetch_add(grower, "n_histograms", 1) * grower.bins.n_cells


@routine
def start_node(grower: TreeGrower, index: int, total: int, depth: int) -> None:
    """Initialise a leaf whose packed sums of gradients and hessians are `total`."""
    node = grower.nodes[index]
    node.total, node.depth, node.child, node.n_rows = total, depth, 0, 0
    node.lower, node.upper = -np.inf, np.inf
    prepare_search(node, grower.split_params)


@inline
def _sign_of_split(grower: TreeGrower, node: Node) -> float:
    """The direction that the node's split must keep. Missing values have no place in the order."""
    if node.feature >= grower.bins.n_ordered or not node.test:
        return 0.0
    return grower.split_params.cell_signs[grower.bins.spans[node.feature].first + 1]


@routine
def _bound_children(grower: TreeGrower, node: Node) -> None:
    """Pass on the node's bounds. A constrained split adds one, midway between its children."""
    left, right, split_params = (
        grower.nodes[node.child],
        grower.nodes[node.child + 1],
        grower.split_params,
    )
    left.lower = right.lower = node.lower
    left.upper = right.upper = node.upper
    middle = bounded_ratio(node, split_params, left.total) / 2
    middle += bounded_ratio(node, split_params, right.total) / 2
    sign = _sign_of_split(grower, node)
    if sign > 0:
        left.lower = right.upper = middle
    elif sign < 0:
        left.upper = right.lower = middle


@routine
def add_children(grower: TreeGrower, index: int) -> bool:
    """Make the node's split, and return whether either child may be split in turn."""
    node, child = grower.nodes[index], fetch_add(grower, "n_nodes", 2)
    node.child = child
    column_of(grower.bins, node.feature)  # which partitions and scores will read
    start_node(grower, child, node.left, node.depth + 1)
    start_node(grower, child + 1, node.total - node.left, node.depth + 1)
    if grower.split_params.is_constrained:
        _bound_children(grower, node)
    return can_split(grower, grower.nodes[child]) or can_split(grower, grower.nodes[child + 1])


@routine
def _partition_shard(worker: Worker, shard: int, number: int) -> None:
    grower = worker.grower
    node, bins = grower.nodes[worker.parent], grower.bins
    owned = range_of(grower, worker.parent, shard)
    n_left = partition(
        bins.columns + node.feature * bins.stride,
        node.test if node.feature < bins.n_ordered else IN_SET,
        grower.sets + worker.parent * SET_BYTES,
        grower.rows + owned.start,
        owned.count,
        grower.scratch + owned.start,
    )
    left, right = range_of(grower, node.child, shard), range_of(grower, node.child + 1, shard)
    left.start, left.count = owned.start, n_left
    right.start, right.count = owned.start + n_left, owned.count - n_left


@routine
def _count_children(grower: TreeGrower, node: Node) -> int:
    """After a partition, set the children's numbers of rows, and return the left one's."""
    n_left = 0
    for shard in range(grower.n_shards):
        n_left += range_of(grower, node.child, shard).count
    grower.nodes[node.child].n_rows = n_left
    grower.nodes[node.child + 1].n_rows = node.n_rows - n_left
    return n_left


@inline
def _is_last_split(grower: TreeGrower, node: Node) -> bool:
    """Whether the node has children, but has not sent them its rows."""
    left, right = grower.nodes[node.child], grower.nodes[node.child + 1]
    return node.child != 0 and left.n_rows + right.n_rows == 0


@routine
def _partition_last_in_shard(leader: Worker, shard: int, number: int) -> None:
    worker, grower = worker_at(leader, number), leader.grower
    for index in range(grower.n_nodes):
        if _is_last_split(grower, grower.nodes[index]):
            worker.parent = index
            _partition_shard(worker, shard, number)


@routine
def partition_last_splits(worker: Worker) -> None:
    """Send every row to its leaf, which growing has no need to. Each thread keeps its own rows."""
    grower = worker.grower
    parallel_for(grower.team, _partition_last_in_shard, worker, grower.n_shards, worker.number)
    for index in range(grower.n_nodes):
        if _is_last_split(grower, grower.nodes[index]):
            _count_children(grower, grower.nodes[index])


@routine
def build_shard_histogram(worker: Worker, shard: int, number: int) -> None:
    """Add one shard's rows of the smaller child to thread `number`'s partial sums."""
    grower = worker.grower
    owned, cells = range_of(grower, worker.small, shard), worker_at(worker, number).partial_sums
    add_rows(grower.bins, grower.gradients, grower.rows + owned.start, owned.count, cells)


@routine
def build_smaller_histogram(worker: Worker, parent: int, histogram: Int64s) -> None:
    """Partition the parent's rows, and sum the gradients of the child with fewer."""
    grower = worker.grower
    node = grower.nodes[parent]
    worker.parent, worker.is_parallel = parent, has_idle_threads(grower.team)
    parallel_for(grower.team, _partition_shard, worker, grower.n_shards, worker.number)
    right_is_smaller = int(2 * _count_children(grower, node) > node.n_rows)
    worker.small, worker.large = node.child + right_is_smaller, node.child + 1 - right_is_smaller
    grower.nodes[worker.small].cells, grower.nodes[worker.large].cells = histogram, node.cells
    parallel_for(grower.team, build_shard_histogram, worker, grower.n_shards, worker.number)


@routine
def finish_section(worker: Worker, section: int, number: int) -> None:
    """Finish a section of the smaller child's histogram, and subtract it for its sibling's."""
    grower, partial_sums = worker.grower, worker_at(worker, number).partial_sums
    small, large = grower.nodes[worker.small], grower.nodes[worker.large]
    for other in range(grower.team.size if worker.is_parallel else 0):
        if other != number:
            move_cells(grower.bins, section, worker_at(worker, other).partial_sums, partial_sums)
    accumulate(grower.bins, section, small.total, partial_sums, small.cells, large.cells)


@inline
def _child(worker: Worker, side: int) -> int:
    return worker.large if side else worker.small


@inline
def _n_children(worker: Worker) -> int:
    """The root is treated as an only child."""
    return 1 + (worker.small != worker.large)


@routine
def _search_section(worker: Worker, section: int, number: int) -> None:
    grower = worker.grower
    bins, split_params = grower.bins, grower.split_params
    first, stop = bins.sections[section], bins.sections[section + 1]
    finish_section(worker, section, number)
    for side in range(_n_children(worker)):
        node = child = grower.nodes[_child(worker, side)]
        if worker.is_parallel:
            node = grower.candidates[2 * section + side]
            node.total, node.cells, node.n_rows = child.total, child.cells, child.n_rows
            node.score, node.offset, node.centre = child.score, child.offset, child.centre
            node.lower, node.upper = child.lower, child.upper
        if not can_split(grower, child):
            continue
        if first < bins.n_ordered:
            search_ordered(node, split_params, bins, first, stop)
            continue
        for feature in range(first, stop):
            if split_params.allowed[feature]:
                search_levels(node, split_params, bins, feature)


@routine
def _search_children(worker: Worker) -> None:
    grower = worker.grower
    bins = grower.bins
    parallel_for(grower.team, _search_section, worker, bins.n_sections, worker.number)
    for side in range(_n_children(worker)):
        index = _child(worker, side)
        node = grower.nodes[index]
        for section in range(bins.n_sections if worker.is_parallel else 0):
            candidate = grower.candidates[2 * section + side]
            if candidate.score > node.score:
                node.score, node.feature = candidate.score, candidate.feature
                node.test, node.left = candidate.test, candidate.left
        if node.feature >= bins.n_ordered:
            write_set(node, grower.split_params, bins, grower.sets + index * SET_BYTES)


@routine
def _split(worker: Worker, index: int, histogram: Int64s) -> bool:
    """Split a node. If its children may be split too, find their best splits and return True."""
    if not add_children(worker.grower, index) or acquire(worker.grower.team, "cancelled"):
        return False
    build_smaller_histogram(worker, index, histogram)
    _search_children(worker)
    return True


@routine
def _grow_subtree(leader: Worker, position: int, number: int) -> None:
    """Depth first, so that the few histograms in use stay in the cache."""
    worker, grower = worker_at(leader, number), leader.grower
    pending, height = stack(np.int64, MAX_PENDING), 0
    pending[0] = grower.frontier[position]
    while height >= 0:
        index, histogram = pending[height], worker.histograms + height * grower.bins.n_cells
        if grower.nodes[index].feature != NO_SPLIT and _split(worker, index, histogram):
            pending[height], pending[height + 1] = worker.large, worker.small
            height += 1
        else:
            height -= 1


@inline
def _priority(grower: TreeGrower, node: Node) -> float:
    if grower.policy == BEST_FIRST:
        return node.score - node.offset
    return node.n_rows if grower.policy == DEPTH_WISE else -node.depth


@routine
def _enqueue(grower: TreeGrower, index: int) -> None:
    """Keep the frontier sorted, with the next node to split last."""
    if grower.nodes[index].feature == NO_SPLIT:
        return
    frontier, position = grower.frontier, grower.n_open
    priority = _priority(grower, grower.nodes[index])
    while position and _priority(grower, grower.nodes[frontier[position - 1]]) >= priority:
        frontier[position] = frontier[position - 1]
        position -= 1
    frontier[position] = index
    grower.n_open += 1


@inline
def _should_split_in_parallel(grower: TreeGrower, node: Node) -> bool:
    """Whether the threads should split this node together, for subtrees of even size."""
    threads = grower.team.size
    if not has_idle_threads(grower.team) or grower.n_histograms > PARALLEL_SPLITS * threads:
        return False
    parts = threads * (4 if node.n_rows > _LARGE_NODE_ROWS else 1)
    return node.n_rows * parts > grower.nodes[0].n_rows


@routine
def grow_by_node(worker: Worker) -> None:
    """Grow the tree depth-wise or best-first, from the root's partial sums."""
    grower = worker.grower
    frontier = grower.frontier
    _search_children(worker)
    grower.n_open = 0
    _enqueue(grower, 0)
    while grower.n_open:
        index = frontier[grower.n_open - 1]
        if grower.policy == DEPTH_WISE and not _should_split_in_parallel(
            grower, grower.nodes[index]
        ):
            break
        grower.n_open -= 1
        if grower.n_nodes + 3 >= 2 * grower.max_leaves:
            add_children(grower, index)
            return
        if _split(worker, index, take_histogram(grower)):
            _enqueue(grower, grower.nodes[index].child)
            _enqueue(grower, grower.nodes[index].child + 1)
    for low in range(grower.n_open // 2):
        high = grower.n_open - 1 - low
        frontier[low], frontier[high] = frontier[high], frontier[low]
    parallel_for(grower.team, _grow_subtree, worker, grower.n_open, worker.number)


@routine
def _score_feature(candidate: Node, span: CellRange, gains: Floats, noise: float, key: int) -> None:
    """Each feature and each cut gets noise, so that trees differ and their sum is smooth."""
    jitter, stop = 1 + noise * splitmix(key, span.first) * 2.0**-63, span.first + span.size
    for cell in range(span.first, stop, LANES):
        scores = load(gains + cell, LANES) * multiply_add(
            uniform(key, cell), noise * jitter, jitter
        )
        scores = where(positions() < stop - cell, scores, 0.0)
        if bits(scores > candidate.score):
            candidate.score = largest(scores)
            candidate.test = cell + lowest_bit(bits(scores == candidate.score))


@inline
def _add_gains(
    node: Node,
    split_params: SplitParams,
    start: int,
    stop: int,
    gains: Floats,
    is_constrained: bool,
) -> None:
    lefts, offset = node.cells + start, node.offset
    for cell in range(0, stop - start, LANES):
        scores = split_scores(node, split_params, lefts + cell, 0, start + cell, is_constrained)
        gain = where(scores > offset, scores - offset, 0.0)
        store(gains + cell, load(gains + cell, LANES) + gain)


@routine
def _score_section(grower: TreeGrower, section: int, number: int) -> None:
    """Propose the cell whose gain, summed over the level's nodes, is highest."""
    bins, split_params, gains = grower.bins, grower.split_params, stack(np.float32, _SECTION_BUFFER)
    start, stop = section_cells(bins, section)
    for cell in range(0, stop - start, LANES):
        store(gains + cell, full(LANES, 0, np.float32))
    for position in range(grower.n_open):
        node = grower.nodes[grower.frontier[position]]
        if split_params.is_constrained:
            _add_gains(node, split_params, start, stop, gains, True)
        else:
            _add_gains(node, split_params, start, stop, gains, False)
    candidate, key = grower.candidates[section], splitmix(split_params.key, grower.n_nodes)
    candidate.score = 0.0
    for feature in range(bins.sections[section], bins.sections[section + 1]):
        if split_params.allowed[feature]:
            _score_feature(
                candidate, bins.spans[feature], gains + (0 - start), split_params.noise, key
            )


@routine
def _finish_histograms(worker: Worker) -> None:
    grower = worker.grower
    parallel_for(grower.team, finish_section, worker, grower.bins.n_sections, worker.number)


@routine
def _build_child_histograms(leader: Worker, position: int, number: int) -> None:
    worker, grower = worker_at(leader, number), leader.grower
    index = grower.frontier[position]
    if grower.nodes[index].child:
        build_smaller_histogram(worker, index, take_histogram(grower))
        _finish_histograms(worker)


@inline
def _keeps_direction(node: Node, split_params: SplitParams, cell: int) -> bool:
    if not split_params.is_constrained:
        return True
    left = bounded_ratio(node, split_params, node.left)
    right = bounded_ratio(node, split_params, node.total - node.left)
    return split_params.cell_signs[cell] * (left - right) >= 0


@routine
def _split_level(grower: TreeGrower) -> bool:
    """Make the best candidate's split wherever the children are heavy enough and in order."""
    bins, best = grower.bins, grower.candidates[0]
    for section in range(1, bins.n_sections):
        if grower.candidates[section].score > best.score:
            best = grower.candidates[section]
    if not bins.n_sections or best.score <= grower.split_params.gamma:
        return False
    for position in range(grower.n_open):
        index = grower.frontier[position]
        node = grower.nodes[index]
        node.left, node.feature = node.cells[best.test], NO_SPLIT
        lighter = min(hessian_of(node.left), hessian_of(node.total - node.left))
        is_heavy = lighter >= grower.split_params.min_hessian
        if is_heavy and _keeps_direction(node, grower.split_params, best.test):
            node.feature = bins.feature_of_cell[best.test]
            node.test = best.test - bins.spans[node.feature].first
            node.score = node.offset + best.score / grower.n_open
            add_children(grower, index)
    return True


@routine
def grow_by_level(worker: Worker) -> None:
    """Grow a symmetric tree from the root's partial sums. Missing values go left.

    All the nodes of a level make the same split.
    """
    grower = worker.grower
    team, frontier = grower.team, grower.frontier
    _finish_histograms(worker)
    frontier[0], grower.n_open = 0, 1
    for depth in range(1, grower.max_depth + 1):
        parallel_for(team, _score_section, grower, grower.bins.n_sections, worker.number)
        if not _split_level(grower) or depth == grower.max_depth or acquire(team, "cancelled"):
            return
        parallel_for(team, _build_child_histograms, worker, grower.n_open, worker.number)
        for position in range(grower.n_open):
            child = grower.nodes[frontier[position]].child
            if child:
                frontier[position], frontier[grower.n_open] = child, child + 1
                grower.n_open += 1


@inline
def _rows_going_left(grower: TreeGrower, node: Node) -> int:
    """A last split's rows are never partitioned, so they are divided as its hessians are."""
    n_left = grower.nodes[node.child].n_rows
    if n_left:
        return n_left
    estimate = int(node.n_rows * hessian_of(node.left) / hessian_of(node.total) + 0.5)
    return min(max(estimate, 1), node.n_rows - 1)


@routine
def write_tree(
    grower: TreeGrower, gain_unit: float, forest: Forest, index: int, totals: Int64s
) -> Tree:
    """Write the splits and covers into the forest, breadth first, whichever thread made them.

    Parameters
    ----------
    grower : TreeGrower
    gain_unit : float
        Converts a gain from fixed point.
    forest : Forest
    index : int
        The tree's position in the forest.
    totals : int64 pointer
        Receives each leaf's packed sums.

    Returns
    -------
    Tree
    """
    nodes, n_ordered, n_sets = grower.nodes, grower.bins.n_ordered, 0
    for number in range(grower.n_nodes):
        n_sets += nodes[number].child != 0 and nodes[number].feature >= n_ordered
    tree = reserve(forest, index, grower.n_nodes // 2, n_sets)
    splits, queue, n_queued, n_sets = forest.splits[tree.first_split], grower.frontier, 1, 0
    covers = forest.covers + tree.first_leaf
    queue[0], splits[0].leaf, totals[0], covers[0] = 0, 0, nodes[0].total, nodes[0].n_rows
    grower.leaf_nodes[0] = 0
    for number in range(tree.n_splits):
        node, split = nodes[queue[number]], splits[number]
        split.feature, split.test, split.left, split.right = node.feature, node.test, 0, 0
        forest.gains[tree.first_split + number] = (node.score - node.offset) * gain_unit
        if node.feature >= n_ordered:
            members = load(grower.sets + queue[number] * SET_BYTES, SET_BYTES)
            store(forest.sets + (tree.first_set + n_sets) * SET_BYTES, members)
            split.test = IN_SET + n_sets
            n_sets += 1
        totals[split.leaf], totals[number + 1] = node.left, node.total - node.left
        grower.leaf_nodes[split.leaf], grower.leaf_nodes[number + 1] = node.child, node.child + 1
        n_left = _rows_going_left(grower, node)
        covers[split.leaf], covers[number + 1] = n_left, node.n_rows - n_left
        if nodes[node.child].child:
            split.left, queue[n_queued], splits[n_queued].leaf = n_queued, node.child, split.leaf
            n_queued += 1
        if nodes[node.child + 1].child:
            split.right, queue[n_queued], splits[n_queued].leaf = (
                n_queued,
                node.child + 1,
                number + 1,
            )
            n_queued += 1
    return tree


def make_grower(
    bins: BinnedData,
    split_params: SplitParams,
    policy: int,
    max_depth: int,
    max_leaves: int,
    team: ThreadTeam,
    n_shards: int,
) -> TreeGrower:
    """Allocate the memory in which trees grow, one after another.

    Parameters
    ----------
    bins : BinnedData
    split_params : SplitParams
    policy : int
        DEPTH_WISE, SHALLOW_FIRST, BEST_FIRST or SYMMETRIC.
    max_depth, max_leaves : int
        0 is no limit.
    team : ThreadTeam
    n_shards : int
        The threads that share this tree's rows.

    Returns
    -------
    TreeGrower
    """
    n_rows = bins.n_rows
    max_depth = min(max_depth or n_rows, (max_leaves or n_rows) - 1, n_rows - 1)
    leaf_limit = min(2 ** min(max_depth, 31), n_rows)
    max_leaves = min(max_leaves or n_rows, leaf_limit)
    if max_leaves == leaf_limit and policy != SYMMETRIC:
        policy = DEPTH_WISE  # with no leaf to compete for, the order of splits does not matter
    n_histograms = PARALLEL_SPLITS * team.capacity + 2 if policy == DEPTH_WISE else max_leaves
    padded_rows = bins.valid_start + LOOK_AHEAD
    return TreeGrower(
        bins=bins,
        team=team,
        split_params=split_params,
        policy=policy,
        max_depth=max_depth,
        max_leaves=max_leaves,
        gradients=aligned(padded_rows, np.int64),
        rows=aligned(padded_rows, np.int32),
        scratch=np.empty(padded_rows, np.int32),
        n_shards=n_shards,
        nodes=aligned(2 * max_leaves, Node.dtype),
        ranges=np.empty((2 * max_leaves, n_shards), Range.dtype),
        sets=np.empty((2 * max_leaves, SET_BYTES), np.uint8),
        frontier=np.empty(max_leaves + 1, np.int32),
        leaf_nodes=np.empty(max_leaves, np.int32),
        histograms=aligned(n_histograms * bins.n_cells, np.int64),
        candidates=aligned(2 * bins.n_sections + 1, Node.dtype),
    )


def make_workers(growers: list[TreeGrower], count: int) -> Worker:
    """Allocate `count` adjacent workers, assigned to the growers in turn. Return the first."""
    n_cells, workers = growers[0].bins.n_cells, []
    n_histograms = min(growers[0].max_depth, MAX_PENDING)
    for number in range(count):
        partial_sums = aligned(n_cells + growers[0].bins.n_joint_cells, np.int64, np.zeros)
        histograms = aligned(n_histograms * n_cells, np.int64)
        grower = growers[number % len(growers)]
        workers.append(
            Worker(number=number, grower=grower, partial_sums=partial_sums, histograms=histograms)
        )
    return Worker.side_by_side(workers)
