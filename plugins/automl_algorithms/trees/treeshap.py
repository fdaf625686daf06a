"""Exact path-dependent TreeSHAP, for a block of rows at a time.

Along the path to a leaf of value v, let z_j be the share of the training rows that pass feature j's
tests, and o_j be 1 if the explained row passes them and 0 if not. With f_j = z_j (1 - t) + o_j t,
the leaf adds to the Shapley value of feature i

    v * integral from 0 to 1 of (o_i - z_i) / f_i * product over j of f_j dt.

The integrand is a polynomial, so Gauss-Legendre quadrature is exact. The products are extended on
the way down a tree and summed on the way up, so a row costs nodes x depth, not leaves x depth^2.
"""

from typing import Annotated, Any

import numpy as np

import automl
from automl_algorithms._numba.routines import entry, inline
from automl_algorithms._numba.simd import full, load, multiply_add, store, where
from automl_algorithms._numba.structs import Bytes, Doubles, Int32, Int32s, Struct, aligned
from automl_algorithms.trees.binning.derived import DerivedColumns
from automl_algorithms.trees.binning.edges import MAX_BINS
from automl_algorithms.trees.binning.features import FeatureReader
from automl_algorithms.trees.binning.mapper import make_team
from automl_algorithms.trees.nodes import ABSENT, TreeNodes

#: The rows that walk a tree together, one in each lane.
ROWS = 32
#: Few enough for one call that Ctrl-C is noticed.
_NODE_VISITS_PER_CALL = 1 << 27


class ShapNode(Struct):
    """A node of `TreeNodes`."""

    threshold: float
    #: Its cover, divided by its parent's.
    share: float
    feature: Int32
    category_set: Int32
    missing_right: Int32
    left: Int32
    right: Int32


class ShapRoot(Struct):
    """A tree's first node, its first output, and its quadrature rule."""

    node: int
    output: int
    first_point: int
    n_points: int


class ShapStep(Struct):
    """A node on the current path, and the feature of the split that led to it."""

    node: int
    children_done: int
    #: The depth of the last step on the same feature, or 0, where z and o are 1.
    previous: int
    z: float


class ShapPath(Struct):
    """One worker's scratch space. Every array but `last_depth` has an entry for each depth."""

    steps: Annotated[Any, ShapStep]
    #: (features,): the depth of each feature's last step, or 0.
    last_depth: Int32s
    #: (depths, ROWS): o, and whether the node's split sends the row right.
    passes: Doubles
    goes_right: Doubles
    #: (depths, points): 1 / f, for a row that passes.
    inverses: Doubles
    #: (depths, points, ROWS): the product of every f, times the quadrature weight.
    products: Doubles
    #: (depths, width, points, ROWS): over the leaves below, the sum of value times product.
    sums: Doubles


class ShapJob(Struct):
    """The input and output of `explain_block`."""

    nodes: Annotated[Any, ShapNode]
    roots: Annotated[Any, ShapRoot]
    n_trees: int
    category_sets: Bytes
    #: (nodes, width)
    leaf_values: Doubles
    width: int
    points: Doubles
    weights: Doubles
    #: 1 / (t - 1) at each point, which is (o - z) / f for a row that does not pass.
    failing: Doubles
    paths: Annotated[Any, ShapPath]
    n_features: int
    n_outputs: int
    #: (blocks, features, ROWS)
    values: Doubles
    #: (blocks, features, outputs, ROWS)
    contributions: Doubles


@inline
def _apply_split(job: ShapJob, node: ShapNode, values: Doubles, goes_right: Doubles) -> None:
    if node.category_set == ABSENT:
        x = load(values, ROWS)
        above = where(x > node.threshold, full(ROWS, 1.0, np.float64), 0.0)
        store(goes_right, where(x == x, above, np.float64(node.missing_right)))
        return
    members = job.category_sets + node.category_set * MAX_BINS
    for row in range(ROWS):
        code = values[row]
        goes_right[row] = members[np.int64(code)] if 0 <= code < MAX_BINS else node.missing_right


@inline
def _descend(job: ShapJob, path: ShapPath, root: ShapRoot, depth: int) -> None:
    """Step to the next child, at `depth`, replacing its feature's old f by the new one."""
    parent, step, n = path.steps[depth - 1], path.steps[depth], root.n_points
    split, side = job.nodes[parent.node], parent.children_done
    step.node, step.children_done = split.right if side else split.left, 0
    step.previous = previous = path.last_depth[split.feature]
    path.last_depth[split.feature], parent.children_done = depth, side + 1
    share = job.nodes[step.node].share
    step.z = z = path.steps[previous].z * share
    passed = load(path.passes + previous * ROWS, ROWS)
    right = passed * load(path.goes_right + (depth - 1) * ROWS, ROWS)
    passes = right if side else passed - right
    store(path.passes + depth * ROWS, passes)
    for q in range(n):
        t, inverse = job.points[root.first_point + q], path.inverses[previous * n + q]
        path.inverses[depth * n + q] = 1 / (z * (1 - t) + t)
        ratio = multiply_add(passed, z * (1 - t) * inverse - share, share)
        ratio = multiply_add(passes, t * inverse, ratio)
        product = path.products + (depth * n + q) * ROWS
        store(product, load(product + -n * ROWS, ROWS) * ratio)


@inline
def _ascend(
    job: ShapJob, path: ShapPath, root: ShapRoot, depth: int, contributions: Doubles
) -> None:
    """Credit the leaves below `depth` to its feature, less what the earlier step will credit."""
    step, n, width = path.steps[depth], root.n_points, job.width
    feature, previous = job.nodes[path.steps[depth - 1].node].feature, step.previous
    path.last_depth[feature] = previous
    is_leaf, z, old_z = job.nodes[step.node].left == ABSENT, step.z, path.steps[previous].z
    for k in range(width):
        value = job.leaf_values[step.node * width + k] if is_leaf else 1.0
        if value == 0:
            continue
        above = path.sums + ((depth - 1) * width + k) * n * ROWS
        below = path.products + depth * n * ROWS if is_leaf else above + width * n * ROWS
        if_passed = if_passes = full(ROWS, 0.0, np.float64)
        for q in range(n):
            term, failing = load(below + q * ROWS, ROWS), job.failing[root.first_point + q]
            store(above + q * ROWS, multiply_add(term, value, load(above + q * ROWS, ROWS)))
            old = (1 - old_z) * path.inverses[previous * n + q]
            new = (1 - z) * path.inverses[depth * n + q]
            if_passed = multiply_add(term, failing - old, if_passed)
            if_passes = multiply_add(term, new - failing, if_passes)
        credit = if_passed * load(path.passes + previous * ROWS, ROWS)
        credit = multiply_add(if_passes, load(path.passes + depth * ROWS, ROWS), credit)
        total = contributions + (feature * job.n_outputs + root.output + k) * ROWS
        store(total, multiply_add(credit, value, load(total, ROWS)))


@entry
def explain_block(job: ShapJob, block: int, worker: int) -> None:
    """Add up the Shapley values of one block of rows, over all trees."""
    path, values = job.paths[worker], job.values + block * job.n_features * ROWS
    contributions = job.contributions + block * job.n_features * job.n_outputs * ROWS
    store(path.passes, full(ROWS, 1.0, np.float64))
    for tree in range(job.n_trees):
        root, first, depth = job.roots[tree], path.steps[0], 0
        first.node, first.children_done, first.z = root.node, 0, 1.0
        for q in range(root.n_points):
            path.inverses[q] = 1.0
            weight = job.weights[root.first_point + q]
            store(path.products + q * ROWS, full(ROWS, weight, np.float64))
        n_sums = job.width * root.n_points
        while depth >= 0:
            step = path.steps[depth]
            node = job.nodes[step.node]
            if node.left == ABSENT or step.children_done == 2:
                if depth:
                    _ascend(job, path, root, depth, contributions)
                depth -= 1
                continue
            if step.children_done == 0:
                goes_right = path.goes_right + depth * ROWS
                _apply_split(job, node, values + node.feature * ROWS, goes_right)
                for index in range(depth * n_sums, (depth + 1) * n_sums):
                    store(path.sums + index * ROWS, full(ROWS, 0.0, np.float64))
            depth += 1
            _descend(job, path, root, depth)


class TreeExplainer:
    """Computes the Shapley values of a sum of trees.

    Parameters
    ----------
    nodes : TreeNodes
        With covers, and without `median_weights`.
    """

    def __init__(self, nodes: TreeNodes) -> None:
        self._features, self._link, self._derived = nodes.features, nodes.link, nodes.derived
        shares, reach, depths = _walk_down(nodes)
        width = nodes.value.shape[1]
        self._base = nodes.base_scores.copy()
        means = np.add.reduceat(nodes.value * reach[:, None], nodes.roots) if len(depths) else 0
        np.add.at(self._base, nodes.outputs[:, None] + np.arange(width), means)

        records = np.empty(len(shares), ShapNode.dtype)
        records["share"] = shares
        for name in ("threshold", "feature", "category_set", "missing_right", "left", "right"):
            records[name] = getattr(nodes, name)
        # n points integrate a polynomial of degree 2n - 1, and a path of d features has d - 1.
        n_points = (np.clip(depths, 1, max(len(self._features), 1)) + 1) // 2
        self._n_depths, self._n_points = depths.max(initial=0) + 1, n_points.max(initial=1)
        rules = [np.polynomial.legendre.leggauss(n) for n in range(1, self._n_points + 1)]
        points, weights = np.hstack(rules)
        roots = np.empty(len(depths), ShapRoot.dtype)
        roots["node"], roots["output"] = nodes.roots, nodes.outputs
        roots["first_point"], roots["n_points"] = n_points * (n_points - 1) // 2, n_points
        self._fields: dict[str, Any] = {
            "nodes": records,
            "roots": roots,
            "n_trees": len(roots),
            "category_sets": np.ascontiguousarray(nodes.category_sets, np.uint8),
            "leaf_values": nodes.value,
            "width": width,
            "points": (points + 1) / 2,
            "weights": weights / 2,
            "failing": 2 / (points - 1),
            "n_features": len(self._features),
            "n_outputs": len(self._base),
        }

    def explain(self, table: automl.Table, threads: int) -> automl.Explanation:
        """Explain the scores of a table's rows. A cross gives its columns equal parts."""
        derived = self._derived or DerivedColumns(table.n_columns)
        inputs = [derived.inputs_of(feature.formula) for feature in self._features]
        contributions = np.zeros((table.n_rows, table.n_columns, len(self._base)))
        step = ROWS * max(_NODE_VISITS_PER_CALL // (ROWS * len(self._fields["nodes"]) + 1), threads)
        for start in range(0, table.n_rows if self._features else 0, step):
            rows = slice(start, start + step)
            by_feature = self._by_feature(derived.extend(table.take(rows), threads), threads)
            for columns, values in zip(inputs, by_feature, strict=True):
                contributions[rows, columns] += values[:, None] / len(columns)
        return automl.Explanation(contributions, self._base, self._link)

    def _by_feature(self, table: automl.Table, threads: int) -> np.ndarray:
        """Of shape (features, rows, outputs)."""
        n_blocks, n_features = -(-table.n_rows // ROWS), len(self._features)
        team = make_team(table.n_rows * len(self._fields["nodes"]), threads)
        values = np.zeros((n_features, n_blocks * ROWS))
        formulas = [feature.formula for feature in self._features]
        values[:, : table.n_rows] = FeatureReader(table, team).values(formulas)
        for codes, (_, levels) in zip(values, self._features, strict=True):
            if levels is not None:
                is_known = (codes >= 0) & (codes < len(levels))
                codes[:] = np.append(levels, np.nan)[np.where(is_known, codes, -1).astype(np.intp)]
        job = ShapJob(
            **self._fields,
            values=np.ascontiguousarray(values.reshape(n_features, n_blocks, ROWS).swapaxes(0, 1)),
            contributions=np.zeros((n_blocks, n_features, len(self._base), ROWS)),
            paths=ShapPath.side_by_side([self._path() for _ in range(threads)]),
        )
        team.run(explain_block, job, n_blocks)
        by_feature = job.contributions.transpose(1, 0, 3, 2)
        return by_feature.reshape(n_features, n_blocks * ROWS, -1)[:, : table.n_rows]

    def _path(self) -> ShapPath:
        depths, points = self._n_depths, self._n_points
        return ShapPath(
            steps=np.zeros(depths, ShapStep.dtype),
            last_depth=np.zeros(len(self._features), np.int32),
            passes=aligned(depths * ROWS, np.float64),
            goes_right=aligned(depths * ROWS, np.float64),
            inverses=np.empty(depths * points),
            products=aligned(depths * points * ROWS, np.float64),
            sums=aligned(depths * self._fields["width"] * points * ROWS, np.float64),
        )


def _walk_down(nodes: TreeNodes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each node's share of its parent's cover and of its root's, and each tree's depth."""
    assert nodes.cover is not None
    shares, reach = np.ones((2, len(nodes.left)))
    depths, level, trees = np.zeros_like(nodes.roots), nodes.roots, np.arange(len(nodes.roots))
    while (is_split := nodes.left[level] != ABSENT).any():
        parents, trees = np.tile(level[is_split], 2), np.tile(trees[is_split], 2)
        level = np.append(nodes.left[level[is_split]], nodes.right[level[is_split]])
        # A symmetric tree has splits that no training row reached.
        covers, halves = nodes.cover[parents], np.full(len(level), 0.5)
        shares[level] = np.divide(nodes.cover[level], covers, halves, where=covers > 0)
        reach[level] = reach[parents] * shares[level]
        depths[trees] += 1
    return shares, reach, depths
