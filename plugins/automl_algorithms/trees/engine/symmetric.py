"""Growing a symmetric tree: all the nodes of a level make the same split."""

import numpy as np

from automl_algorithms.trees.engine.histogram import hessian_of, section_cells
from automl_algorithms.trees.engine.nodes import (
    Sapling,
    Worker,
    add_children,
    colleague,
    count_smaller_child,
    finish_section,
    take_histogram,
)
from automl_algorithms.trees.engine.splitting import NO_SPLIT, split_scores
from automl_algorithms.trees.native.lanes import LANES, full, load, store, where
from automl_algorithms.trees.native.machine import acquire, stack
from automl_algorithms.trees.native.routines import routine
from automl_algorithms.trees.native.team import share

#: The most cells in a section.
SECTION_CELLS = 1024
_ROOM = SECTION_CELLS + LANES


@routine
def _score_section(sapling: Sapling, section: int, number: int) -> None:
    """Offer the cell whose gain, summed over the level's nodes, is highest."""
    bins, rules, gains = sapling.bins, sapling.rules, stack(np.float32, _ROOM)
    start, stop = section_cells(bins, section)
    for cell in range(0, stop - start, LANES):
        store(gains + cell, full(LANES, 0, np.float32))
    for position in range(sapling.n_open):
        node = sapling.nodes[sapling.frontier[position]]
        lefts, offset = node.cells + start, node.offset
        for cell in range(0, stop - start, LANES):
            scores = split_scores(node, rules, lefts + cell, 0)
            gain = where(scores > offset, scores - offset, 0.0)
            store(gains + cell, load(gains + cell, LANES) + gain)
    best, best_cell = 0.0, 0
    for cell in range(start, stop):
        if gains[cell - start] > best and rules.allowed[bins.feature_of_cell[cell]]:
            best, best_cell = gains[cell - start], cell
    sapling.offers[section].score, sapling.offers[section].test = best, best_cell


@routine
def _finish_histograms(worker: Worker) -> None:
    sapling = worker.sapling
    share(sapling.team, finish_section, worker, sapling.bins.n_sections, worker.number)


@routine
def _count_children(leader: Worker, position: int, number: int) -> None:
    worker, sapling = colleague(leader, number), leader.sapling
    index = sapling.frontier[position]
    if sapling.nodes[index].child:
        count_smaller_child(worker, index, take_histogram(sapling))
        _finish_histograms(worker)


@routine
def _split_level(sapling: Sapling) -> bool:
    """Make the best offer's split in every node that it leaves two heavy enough children."""
    bins, best = sapling.bins, sapling.offers[0]
    for section in range(1, bins.n_sections):
        if sapling.offers[section].score > best.score:
            best = sapling.offers[section]
    if best.score <= sapling.rules.gamma:
        return False
    for position in range(sapling.n_open):
        index = sapling.frontier[position]
        node = sapling.nodes[index]
        node.left, node.feature = node.cells[best.test], NO_SPLIT
        lighter = min(hessian_of(node.left), hessian_of(node.total - node.left))
        if lighter >= sapling.rules.least_hessian:
            node.feature = bins.feature_of_cell[best.test]
            node.test = best.test - bins.spans[node.feature].first
            node.score = node.offset + best.score / sapling.n_open
            add_children(sapling, index)
    return True


@routine
def grow_by_level(worker: Worker) -> None:
    """Grow the tree from its counted root. Missing values go left."""
    sapling = worker.sapling
    team, frontier = sapling.team, sapling.frontier
    _finish_histograms(worker)
    frontier[0], sapling.n_open = 0, 1
    for depth in range(1, sapling.max_depth + 1):
        share(team, _score_section, sapling, sapling.bins.n_sections, worker.number)
        if not _split_level(sapling) or depth == sapling.max_depth or acquire(team, "cancelled"):
            return
        share(team, _count_children, worker, sapling.n_open, worker.number)
        for position in range(sapling.n_open):
            child = sapling.nodes[frontier[position]].child
            if child:
                frontier[position], frontier[sapling.n_open] = child, child + 1
                sapling.n_open += 1
