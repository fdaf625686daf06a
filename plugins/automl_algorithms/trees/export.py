"""A tree model in ONNX, from its plain nodes.

A split on a set of categories becomes a split on a column of 0 and 1 that is looked up. ONNX has
a test of membership, but onnxruntime copies the subtree below it for each member.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

import automl
from automl_algorithms._common.links import onnx_inverse_link
from automl_algorithms.trees.binning.derived import (
    JOIN,
    JOIN_MULTIPLIER,
    LOOK_UP,
    MAX_ROUNDED,
    N_KEYS,
    ROUND,
    ROUND_MULTIPLIER,
    DerivedColumns,
    KeyTable,
)
from automl_algorithms.trees.binning.mapper import PRODUCT, RATIO, SUM
from automl_algorithms.trees.nodes import ABSENT, DerivedFeature, TreeNodes

#: Trees are evaluated in groups, so that no intermediate matrix is much wider than this.
_MAX_WIDTH = 512


def to_onnx(nodes: TreeNodes, columns: automl.Tensor) -> automl.Tensor:
    """Give what `TreeModel.predict` does, for a (rows, columns) tensor of float64."""
    scores = columns.repeat_for_rows(nodes.base_scores)
    stops = np.append(nodes.roots[1:], len(nodes.feature))
    if nodes.derived:
        columns = _extend(nodes.derived, columns)
    features = _features(nodes.features, columns) if nodes.features else columns
    parts = [_Group(nodes, trees, stops).evaluate(features) for trees in _groups(nodes, stops)]
    if nodes.median_weights is not None:
        parts = [_weighted_median(columns.graph.hstack(parts), nodes.median_weights)]
    for part in parts:
        scores = scores + part
    if nodes.link == "normalize":
        return scores / scores.sum(True)
    return onnx_inverse_link(scores, nodes.link)


def _arithmetic(a: automl.Tensor, operation: int, b: automl.Tensor, factor: Any) -> automl.Tensor:
    if operation == SUM:
        return a + b * factor
    return a * b if operation == PRODUCT else a / b


def _wrap(values: automl.Tensor) -> automl.Tensor:
    return values - (values / N_KEYS).apply("Floor") * N_KEYS


def _look_up(keys: automl.Tensor, table: KeyTable, default: float) -> automl.Tensor:
    found = keys.astype(np.int64).apply(
        "LabelEncoder",
        # The table must not be empty, and no key is -1.
        keys_int64s=[-1, *table.keys.tolist()],
        values_floats=[default, *table.values.tolist()],
        default_float=default,
        dtype=np.float32,
    )
    return found.astype(np.float64)


def _extend(derived: DerivedColumns, table: automl.Tensor) -> automl.Tensor:
    """Give what `DerivedColumns.extend` does."""
    graph, added = table.graph, list[automl.Tensor]()

    def column(number: int) -> automl.Tensor:
        return (
            table.take([number]) if number < derived.n_inputs else added[number - derived.n_inputs]
        )

    for source, operation, other, factor in derived.steps:
        a = column(source)
        if operation == ROUND:
            rounded = (a * factor).apply("Round").clip(-MAX_ROUNDED, MAX_ROUNDED)
            rounded = graph.where(a.apply("IsNaN"), MAX_ROUNDED + 1, rounded)
            added.append(_wrap(_wrap(rounded) * ROUND_MULTIPLIER))
        elif operation == JOIN:
            added.append(_wrap(a * JOIN_MULTIPLIER + column(other)))
        elif operation == LOOK_UP:
            added.append(_look_up(a, derived.tables[other], factor))
        else:
            added.append(_arithmetic(a, operation, column(other), factor))
    return graph.hstack([table, *added])


def _features(features: list[DerivedFeature], columns: automl.Tensor) -> automl.Tensor:
    graph = columns.graph
    source, operation, other, factor = map(
        np.array, zip(*(f.formula for f in features), strict=True)
    )
    values = a = columns.take(source)
    b = columns.take(other)
    for kind in (SUM, PRODUCT, RATIO):
        if (operation == kind).any():
            crossed = _arithmetic(a, kind, b, factor)
            values = graph.where(graph.constant(operation == kind), crossed, values)
    is_level = np.array([feature.level_values is not None for feature in features])
    if not is_level.any():
        return values
    tables = [np.append([] if f.level_values is None else f.level_values, np.nan) for f in features]
    sizes = np.array([len(table) for table in tables])
    codes = graph.where(values < sizes - 1, values, sizes - 1)  # NaN takes a table's last entry
    places = graph.where(graph.constant(is_level), codes, 0).astype(np.int64) + (
        sizes.cumsum() - sizes
    )
    looked_up = graph.constant(np.concatenate(tables), np.float32).take(places, axis=0)
    return graph.where(graph.constant(is_level), looked_up.astype(np.float64), values)


def _groups(nodes: TreeNodes, stops: np.ndarray) -> Iterator[np.ndarray]:
    if not len(nodes.roots):
        return
    widths = np.add.reduceat(nodes.category_set != ABSENT, nodes.roots, dtype=np.int64)
    widths += nodes.value.shape[1] * (nodes.value.shape[1] > 1)
    numbers = (widths.cumsum() - widths) // _MAX_WIDTH
    yield from np.split(np.arange(len(stops)), np.flatnonzero(np.diff(numbers)) + 1)


class _Group:
    """Consecutive trees, as one TreeEnsemble operator."""

    def __init__(self, nodes: TreeNodes, trees: np.ndarray, stops: np.ndarray) -> None:
        self._nodes, self._trees = nodes, trees
        self._first = nodes.roots[trees[0]]
        own = np.arange(self._first, stops[trees[-1]])
        is_leaf = nodes.feature[own] == ABSENT
        self._splits, self._leaves = own[~is_leaf], own[is_leaf]
        #: For each node from the first, its position among the leaves or among the splits.
        self._places = np.where(is_leaf, is_leaf.cumsum(), (~is_leaf).cumsum()) - 1
        self._tree_of_leaf = np.searchsorted(nodes.roots[trees], self._leaves, side="right") - 1

    def evaluate(self, features: automl.Tensor) -> automl.Tensor:
        """The trees' additions to the scores or, for a weighted median, each tree's vote."""
        nodes, values = self._nodes, self._nodes.value[self._leaves]
        if nodes.median_weights is not None:
            return self._sums(features, self._tree_of_leaf, values[:, 0], len(self._trees))
        if values.shape[1] == 1:
            targets = nodes.outputs[self._trees][self._tree_of_leaf]
            return self._sums(features, targets, values[:, 0], len(nodes.base_scores))
        # An ONNX leaf has one value, so it gives its number, and its vector is looked up.
        numbers = np.arange(len(values), dtype=np.float64)
        leaves = self._sums(features, self._tree_of_leaf, numbers, len(self._trees))
        vectors = features.graph.constant(values, np.float32).take(leaves.astype(np.int64), axis=0)
        return vectors.sum().astype(np.float64)

    def _sums(
        self, features: automl.Tensor, targets: np.ndarray, values: np.ndarray, n_targets: int
    ) -> automl.Tensor:
        nodes, splits, roots = self._nodes, self._splits, self._nodes.roots[self._trees]
        is_stump = nodes.feature[roots] == ABSENT
        lone = self._places[roots[is_stump] - self._first]
        constant = features.repeat_for_rows(np.bincount(targets[lone], values[lone], n_targets))
        if not len(splits):
            return constant
        matrix, columns = self._with_set_columns(features)
        on_set = nodes.category_set[splits] != ABSENT
        left, right = nodes.left[splits], nodes.right[splits]
        sums = matrix.apply(
            "TreeEnsemble",
            n_targets=n_targets,
            tree_roots=self._places[roots[~is_stump] - self._first].tolist(),
            nodes_featureids=columns.tolist(),
            nodes_modes=np.zeros(len(splits), np.uint8),  # at most the threshold goes to "true"
            nodes_splits=np.where(on_set, 0.5, nodes.threshold[splits]),
            nodes_missing_value_tracks_true=(~nodes.missing_right[splits] * 1).tolist(),
            nodes_truenodeids=self._places[left - self._first].tolist(),
            nodes_trueleafs=((nodes.feature[left] == ABSENT) * 1).tolist(),
            nodes_falsenodeids=self._places[right - self._first].tolist(),
            nodes_falseleafs=((nodes.feature[right] == ABSENT) * 1).tolist(),
            leaf_targetids=targets.tolist(),
            leaf_weights=np.ascontiguousarray(values),
        )
        return sums + constant if len(lone) else sums

    def _with_set_columns(self, features: automl.Tensor) -> tuple[automl.Tensor, np.ndarray]:
        """The matrix to split on, and each split's column in it."""
        nodes, graph, splits = self._nodes, features.graph, self._splits
        parts, columns, width = [features], nodes.feature[splits], len(nodes.features)
        on_set = nodes.category_set[splits] != ABSENT
        for feature in np.unique(columns[on_set]).tolist():
            is_own = on_set & (nodes.feature[splits] == feature)
            count = int(np.nanmax(nodes.features[feature].level_values, initial=0)) + 1
            members = nodes.category_sets[nodes.category_set[splits[is_own]], :count]
            goes_right = np.column_stack([members, nodes.missing_right[splits[is_own]]])
            distinct, places = np.unique(goes_right, axis=0, return_inverse=True)
            values = features.take(feature)
            rows = graph.where(values.apply("IsNaN"), count, values).astype(np.int64)
            parts.append(graph.constant(distinct.T, np.uint8).take(rows, axis=0).astype(np.float64))
            columns[is_own], width = width + places.ravel(), width + len(distinct)
        return graph.hstack(parts), columns


def _weighted_median(votes: automl.Tensor, weights: np.ndarray) -> automl.Tensor:
    graph, count = votes.graph, np.array([len(weights)], np.int64)
    order = graph.op("TopK", votes, count, largest=0, output=1, dtype=np.int64)
    below = graph.op("CumSum", graph.constant(weights).take(order, axis=0), np.array(1, np.int64))
    middle = (below < weights.sum() / 2).astype(np.int64).sum(True)
    return votes.apply("GatherElements", order.apply("GatherElements", middle, axis=1), axis=1)
