"""Prediction, a block of rows at a time, so that its bins never leave the cache.

Training uses the same traversal to update its scores.
"""

from typing import Annotated, Any

import numpy as np

from automl_algorithms._numba.intrinsics import pointer_to, prefetch, stack
from automl_algorithms._numba.routines import entry, routine
from automl_algorithms._numba.simd import LANES, convert, full, load, look_up, store, view, where
from automl_algorithms._numba.structs import Bytes, Doubles, Floats, Int32s, Struct
from automl_algorithms.trees.binning.encoder import BinnedChunk
from automl_algorithms.trees.binning.mapper import (
    BLOCK,
    BinMapper,
    MapperStruct,
    Source,
    bin_block,
    make_team,
    n_blocks,
    read_block,
)
from automl_algorithms.trees.forest import IN_SET, SET_BYTES, Forest, Tree, Trees, goes_right
from automl_algorithms.trees.objective import ROWS_AHEAD, apply_link
from automl_algorithms.trees.transpose import TILE, transpose

_MAX_LEAVES_IN_A_BYTE = 256
_MAX_SWEPT_SPLITS_PER_ROW = 4
_MIN_TRANSPOSED_WIDTH = 6
_BIT_OF_EACH_BYTE = 0x8040201008040201 - 2**64


@routine
def _mark_members(members: Bytes, column: Bytes, marks: Bytes) -> None:
    table, bit = load(members, SET_BYTES), view(full(4, _BIT_OF_EACH_BYTE, np.int64), np.uint8)
    for row in range(0, BLOCK, SET_BYTES):
        bins = load(column + row, SET_BYTES)
        store(marks + row, look_up(table, bins >> 3) & look_up(bit, bins & 31))


@routine
def _sweep(forest: Forest, tree: Tree, columns: Bytes, stride: int, leaves: Int32s) -> None:
    """Apply every split to a whole block, a byte a row: no branches and no gathers."""
    splits, marks = forest.splits[tree.first_split], stack(np.uint8, BLOCK)
    leaf = full(BLOCK, 0, np.uint8)
    for index in range(tree.n_splits):
        split = splits[index]
        column, test = columns + split.feature * stride, np.int64(split.test)
        if test >= IN_SET:
            _mark_members(forest.sets + (tree.first_set + test - IN_SET) * SET_BYTES, column, marks)
            column, test = marks, np.int64(0)
        moves = (load(column, BLOCK) - (test >> 8) > test) & (leaf == split.leaf)
        leaf = where(moves, index + 1, leaf)
    store(marks, leaf)
    for row in range(0, BLOCK, LANES):
        store(leaves + row, convert(load(marks + row, LANES), np.int32))


@routine
def _walk(
    forest: Forest, tree: Tree, columns: Bytes, stride: int, count: int, leaves: Int32s
) -> None:
    """Every row takes one step in turn, so that their waits for memory overlap."""
    splits, sets = forest.splits[tree.first_split], forest.sets + tree.first_set * SET_BYTES
    rows, places = stack(np.int32, BLOCK), stack(np.int32, BLOCK)
    for row in range(count):
        rows[row], places[row], leaves[row] = row, 0, 0
    while count:
        walking = 0
        for turn in range(count):
            row, index = rows[turn], places[turn]
            split = splits[index]
            right = -goes_right(split.test, sets, columns[split.feature * stride + row])
            leaves[row] ^= (leaves[row] ^ (index + 1)) & right
            following = split.left ^ ((split.left ^ split.right) & right)
            prefetch(pointer_to(np.uint8, splits[following]))
            rows[walking], places[walking] = row, following
            walking += following != 0
        count = walking


@routine
def find_leaves(
    forest: Forest, tree: Tree, columns: Bytes, stride: int, count: int, leaves: Int32s
) -> None:
    """Find the leaf of each row of a block.

    Parameters
    ----------
    forest : Forest
    tree : Tree
    columns : uint8 pointer to (features, stride)
        A whole block of each feature must be readable.
    stride, count : int
    leaves : int32 pointer of length BLOCK
        Receives `count` leaf numbers.
    """
    if tree.n_splits < min(_MAX_LEAVES_IN_A_BYTE, count * _MAX_SWEPT_SPLITS_PER_ROW):
        _sweep(forest, tree, columns, stride, leaves)
    else:
        _walk(forest, tree, columns, stride, count, leaves)


@routine
def _add_vectors(
    values: Floats, width: int, leaves: Int32s, count: int, scores: Floats, step: int
) -> None:
    """Add vector leaves to a multiple of 16 rows. It reads up to 15 values past a leaf."""
    tile = stack(np.int32, TILE)
    for first in range(0, width, LANES):
        for row in range(0, count, LANES):
            for lane in range(LANES):
                leaf = load(values + (leaves[row + lane] * width + first), LANES)
                store(tile + lane * LANES, view(leaf, np.int32))
            transpose(tile)
            for lane in range(min(LANES, width - first)):
                sums = scores + ((first + lane) * step + row)
                prefetch(sums + ROWS_AHEAD)
                store(sums, load(sums, LANES) + view(load(tile + lane * LANES, LANES), np.float32))


@routine
def add_tree(
    forest: Forest, index: int, columns: Bytes, stride: int, count: int, scores: Floats, step: int
) -> None:
    """Add a tree's leaf values to the scores of a block, which are (outputs, step)."""
    tree, leaves = forest.trees[index], stack(np.int32, BLOCK)
    find_leaves(forest, tree, columns, stride, count, leaves)
    add_leaves(forest, tree, leaves, count, scores, step)


@routine
def add_leaves(
    forest: Forest, tree: Tree, leaves: Int32s, count: int, scores: Floats, step: int
) -> None:
    """Do the same for rows whose leaves are known."""
    width = forest.width
    values, scores, done = forest.values + tree.first_leaf * width, scores + tree.output * step, 0
    n_later = forest.capacity - (tree.first_leaf + tree.n_splits + 1)
    if width >= _MIN_TRANSPOSED_WIDTH and n_later * width >= LANES:
        done = count - count % LANES
        _add_vectors(values, width, leaves, done, scores, step)
    for output in range(width if done < count else 0):
        own, sums = values + output, scores + output * step
        for row in range(done, count):
            sums[row] += own[leaves[row] * width]


class PredictorStruct(Struct):
    """A `TreePredictor` as kernels read it."""

    mapper: MapperStruct
    #: The features that some split tests.
    used: Int32s
    n_used: int
    forest: Forest
    n_outputs: int
    initial_scores: Floats
    link: int


class PredictJob(Struct):
    """The input and output of `predict_rows`."""

    predictor: PredictorStruct
    sources: Annotated[Any, Source]
    #: The rows of the sources to predict.
    first_row: int
    n_rows: int
    #: (n_shared, shared_stride): the bins of the leading features, if an encoder has made them.
    shared: Bytes
    n_shared: int
    shared_stride: int
    #: Scratch for each worker: (features, BLOCK) and (outputs, BLOCK).
    tiles: Bytes
    scores: Floats
    #: (n_rows, outputs)
    results: Doubles


@entry
def predict_rows(job: PredictJob, block: int, worker: int) -> None:
    """Bin one block of rows, sum its leaves in every tree, and apply the link."""
    predictor, first = job.predictor, block * BLOCK
    mapper, n_outputs, count = predictor.mapper, predictor.n_outputs, min(BLOCK, job.n_rows - first)
    tile = job.tiles + worker * mapper.n_features * BLOCK
    scores, values = job.scores + worker * n_outputs * BLOCK, stack(np.float64, BLOCK)
    for index in range(predictor.n_used):
        feature = predictor.used[index]
        bins, row = tile + feature * BLOCK, job.first_row + first
        if feature < job.n_shared:
            store(bins, load(job.shared + (feature * job.shared_stride + row), BLOCK))
        else:
            read_block(mapper, feature, job.sources, row, count, values)
            bin_block(mapper, feature, values, count, bins)
    for output in range(n_outputs):
        store(scores + output * BLOCK, full(BLOCK, predictor.initial_scores[output], np.float32))
    for tree in range(predictor.forest.n_trees):
        add_tree(predictor.forest, tree, tile, BLOCK, count, scores, BLOCK)
    apply_link(predictor.link, scores, n_outputs, count, job.results + first * n_outputs)


class TreePredictor:
    """Runs a model's trees on rows.

    Parameters
    ----------
    mapper : BinMapper
    trees : Trees
    initial_scores : ndarray of shape (outputs,), float32
    link : int
        IDENTITY, NORMALIZE or SOFTMAX.
    """

    def __init__(
        self, mapper: BinMapper, trees: Trees, initial_scores: np.ndarray, link: int
    ) -> None:
        self._n_trees, self._n_features, self._n_outputs = (
            len(trees),
            len(mapper.features),
            len(initial_scores),
        )
        self._struct = PredictorStruct(
            mapper=mapper.struct,
            used=trees.used_features,
            n_used=len(trees.used_features),
            forest=trees.struct,
            n_outputs=self._n_outputs,
            initial_scores=initial_scores,
            link=link,
        )

    def predict_into(
        self, results: np.ndarray, chunk: BinnedChunk, first_row: int, threads: int
    ) -> None:
        """Predict consecutive rows of a chunk.

        Parameters
        ----------
        results : ndarray of shape (rows, outputs), float64
            Receives the scores after the link. With one output it may be (rows,).
        chunk : BinnedChunk
        first_row : int
            The chunk's row that goes to `results[0]`.
        threads : int
        """
        n_rows = len(results)
        team = make_team(n_rows * self._n_trees, min(threads, n_blocks(n_rows)))
        job = PredictJob(
            predictor=self._struct,
            sources=chunk.sources.records,
            first_row=first_row,
            n_rows=n_rows,
            tiles=np.empty((team.capacity, self._n_features, BLOCK), np.uint8),
            scores=np.empty((team.capacity, self._n_outputs, BLOCK), np.float32),
            results=results,
        )
        if chunk.bins is not None:
            job.shared, (job.n_shared, job.shared_stride) = chunk.bins, chunk.bins.shape
        team.run(predict_rows, job, n_blocks(n_rows))
