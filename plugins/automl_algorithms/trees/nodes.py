"""A tree model as plain nodes, for code that explains or exports it and knows nothing of bins."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from automl_algorithms.trees.binning.derived import DerivedColumns
from automl_algorithms.trees.binning.edges import MAX_BINS
from automl_algorithms.trees.binning.mapper import NUMERIC, BinMapper, Formula, concatenate_ranges
from automl_algorithms.trees.forest import IN_SET, MISSING_RIGHT
from automl_algorithms.trees.model import TreeModel
from automl_algorithms.trees.objective import LINK_NAMES

#: The `feature`, `left` and `right` of a leaf, and the `category_set` of all but a set's split.
ABSENT = -1


class DerivedFeature(NamedTuple):
    """How the value that a split tests comes from a row.

    Attributes
    ----------
    formula : Formula
        One column, or a cross of two, computed in float64.
    level_values : ndarray of shape (levels,), float64, or None
        If present, the formula gives a level's code, and the feature is this table's entry: a
        category number, or the rank of a target statistic, a frequency or a one-hot flag. The
        feature is missing where the code is missing or outside the table, or the entry is NaN.
    """

    formula: Formula
    level_values: np.ndarray | None


@dataclass(frozen=True, eq=False)
class TreeNodes:
    """All the nodes of a model, tree after tree. A child comes after its parent.

    A row's scores are `base_scores` plus the `value` of its leaf in each tree, and its prediction
    is the `link` of those scores.

    Attributes
    ----------
    features : list of DerivedFeature
        The features that some split tests.
    roots : ndarray of shape (trees,), int64
        Each tree's first node.
    outputs : ndarray of shape (trees,), int64
        The first of the `width` scores that each tree adds to.
    feature : ndarray of shape (nodes,), int64
        A position in `features`, or -1 in a leaf.
    threshold : ndarray of shape (nodes,), float64
        A value above it goes right. It may be infinite, and is NaN in leaves and set splits.
    category_set : ndarray of shape (nodes,), int64
        The row of `category_sets` that decides in place of a threshold, or -1.
    category_sets : ndarray of shape (sets, 255), bool
        Whether each category number goes right.
    missing_right : ndarray of shape (nodes,), bool
        Whether a missing value goes right.
    left, right : ndarray of shape (nodes,), int64
        The children, or -1 in a leaf.
    value : ndarray of shape (nodes, width), float64
        A leaf's addition to the scores, and 0 in a split. Regression is in the target's units,
        or in those of its logarithm.
    cover : ndarray of shape (nodes,), float64, or None
        The training rows that reached the node, as in `Trees.covers`. None for a model that was
        saved before 0.3.0.
    base_scores : ndarray of shape (outputs,), float64
    link : str
        "identity"; "log", whose prediction is exp(score); "softmax"; or "normalize", which divides
        the scores by their sum.
    median_weights : ndarray of shape (trees,), float64, or None
        If present, leaves are combined by their weighted median, and not summed (AdaBoost.R2).
    derived : DerivedColumns or None
        The columns that formulas read after the table's own.
    """

    features: list[DerivedFeature]
    roots: np.ndarray
    outputs: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    category_set: np.ndarray
    category_sets: np.ndarray
    missing_right: np.ndarray
    left: np.ndarray
    right: np.ndarray
    value: np.ndarray
    cover: np.ndarray | None
    base_scores: np.ndarray
    link: str
    median_weights: np.ndarray | None
    derived: DerivedColumns | None = None


def _derived_feature(mapper: BinMapper, index: int) -> DerivedFeature:
    start, size, first_rank = mapper.features[["start", "size", "first_rank"]][index].tolist()
    if first_rank == NUMERIC:
        return DerivedFeature(mapper.formula(index), None)
    ranks = mapper.lookup[start : start + size] - first_rank
    return DerivedFeature(
        mapper.formula(index), np.where((ranks >= 0) & (ranks < MAX_BINS), ranks, np.nan)
    )


def _thresholds(mapper: BinMapper, features: np.ndarray, tests: np.ndarray) -> np.ndarray:
    """The highest value that goes left, for tests that are not on sets."""
    records = mapper.features[features]
    # Bin 1 is the first that holds values.
    rank = np.where(tests < MISSING_RIGHT, tests - 1, tests - MISSING_RIGHT)
    edges = mapper.lookup[records["start"] + rank.clip(0, records["size"] - 1)]
    return np.where(records["first_rank"] == NUMERIC, edges, rank)


def _sum_upwards(cover: np.ndarray, roots: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """Fill in the covers of the splits from those of the leaves, a depth at a time."""
    levels, nodes = [], roots
    while len(nodes := nodes[left[nodes] != ABSENT]):
        levels.append(nodes)
        nodes = np.unique([left[nodes], right[nodes]])
    for nodes in reversed(levels):
        cover[nodes] = cover[left[nodes]] + cover[right[nodes]]


def list_nodes(model: TreeModel) -> TreeNodes:
    """Convert a fitted model to plain nodes.

    Parameters
    ----------
    model : TreeModel

    Returns
    -------
    TreeNodes
        Each tree has its splits first, and then its leaves.
    """
    trees, (n_splits, n_sets, outputs) = model.trees, model.trees.sizes.T
    roots = np.cumsum(2 * n_splits + 1) - (2 * n_splits + 1)
    splits, leaves = (
        concatenate_ranges(roots, n_splits),
        concatenate_ranges(roots + n_splits, n_splits + 1),
    )
    n_nodes = len(splits) + len(leaves)

    def by_node(at: np.ndarray, values: np.ndarray, default: float) -> np.ndarray:
        result = np.full((n_nodes, *values.shape[1:]), default, values.dtype)
        result[at] = values
        return result

    features, tests, left_leaf, next_left, next_right = trees.splits.T.astype(np.int64)
    root, first_leaf = np.repeat(roots, n_splits), np.repeat(roots + n_splits, n_splits)
    left = np.where(next_left, root + next_left, first_leaf + left_leaf)
    right = np.where(next_right, root + next_right, first_leaf + (splits - root) + 1)

    on_set = tests >= IN_SET
    set_rows = np.where(
        on_set, np.repeat(np.cumsum(n_sets) - n_sets, n_splits) + tests - IN_SET, ABSENT
    )
    members = np.unpackbits(trees.sets, axis=1, bitorder="little").astype(bool)
    thresholds = np.where(on_set, np.nan, _thresholds(model.mapper, features, tests))
    missing_right = tests >= MISSING_RIGHT
    missing_right[on_set] = members[set_rows[on_set], 0]
    # Test 0 sends every value right, which no threshold does for -inf. Its mirror image works.
    mirrored = tests == 0
    left, right = np.where(mirrored, right, left), np.where(mirrored, left, right)
    thresholds[mirrored], missing_right[mirrored] = np.inf, True

    left, right, cover = by_node(splits, left, ABSENT), by_node(splits, right, ABSENT), None
    if len(trees.covers):
        cover = by_node(leaves, trees.covers.astype(np.float64), 0)
        _sum_upwards(cover, roots, left, right)
    scale, offset = (model.scale, model.offset) if model.is_regression else (1.0, 0.0)
    base_scores = model.initial_scores.astype(np.float64) * scale + offset
    is_median = model.tree_weights is not None
    return TreeNodes(
        features=[_derived_feature(model.mapper, index) for index in trees.used_features],
        roots=roots,
        outputs=np.zeros_like(outputs) if is_median else outputs,
        feature=by_node(splits, np.searchsorted(trees.used_features, features), ABSENT),
        threshold=by_node(splits, thresholds, np.nan),
        category_set=by_node(splits, set_rows, ABSENT),
        category_sets=members[:, 1:],
        missing_right=by_node(splits, missing_right, False),
        left=left,
        right=right,
        value=by_node(leaves, trees.values.astype(np.float64) * scale, 0),
        cover=cover,
        base_scores=base_scores[:1] if is_median else base_scores,
        link=LINK_NAMES[model.link],
        median_weights=model.tree_weights,
        derived=model.derived,
    )
