"""How trees are stored: as a `Forest` while kernels write them, and as `Trees` afterwards."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from automl_algorithms._numba.intrinsics import fetch_add
from automl_algorithms._numba.routines import inline, routine
from automl_algorithms._numba.structs import Bytes, Floats, Int32, Int32s, Struct
from automl_algorithms.trees.binning.mapper import concatenate_ranges

#: A test below this sends bins above it right. From here on, it first subtracts 1 from the bin,
#: which wraps the missing values' bin round to the right.
MISSING_RIGHT = 256
#: A test from here on numbers one of the tree's sets: a bit for each bin that goes right.
IN_SET = 512
SET_BYTES = 32


class Split(Struct):
    """Split i of a tree divides `leaf`. The left side keeps that number, and the right is i + 1.

    So taking the splits in order finds the leaves of many rows at once, while one row follows
    `left` and `right`, the next split on each side or 0.
    """

    feature: Int32
    test: Int32
    leaf: Int32
    left: Int32
    right: Int32


class Tree(Struct):
    """Where one tree's splits, sets and leaves lie in a `Forest`."""

    n_splits: int
    n_sets: int
    #: The first of the scores that the tree's leaves add to.
    output: int
    first_split: int
    first_leaf: int
    first_set: int


class Forest(Struct):
    """Trees as kernels write and read them. `Trees` describes the arrays."""

    trees: Annotated[Any, Tree]
    n_trees: int
    splits: Annotated[Any, Split]
    gains: Floats
    sets: Bytes
    #: (leaves, width)
    values: Floats
    #: The training rows in each leaf.
    covers: Int32s
    width: int
    #: While trees are written: the splits and the sets that are taken.
    n_splits: int
    n_sets: int
    #: The room for leaves, and while trees are written for splits and for sets.
    capacity: int


@routine
def reserve(forest: Forest, index: int, n_splits: int, n_sets: int) -> Tree:
    """Take room for a tree. It has one more leaf than splits, so one split is left unused."""
    tree = forest.trees[index]
    tree.n_splits, tree.n_sets, tree.output = n_splits, n_sets, 0
    tree.first_split = tree.first_leaf = fetch_add(forest, "n_splits", n_splits + 1)
    tree.first_set = fetch_add(forest, "n_sets", n_sets)
    return tree


@inline
def goes_right(test: int, sets: Bytes, bin: int) -> int:
    """Apply a split's test to a bin, and return 1 for the right side or 0 for the left."""
    if test >= IN_SET:
        return (sets[(test - IN_SET) * SET_BYTES + (bin >> 3)] >> (bin & 7)) & 1
    return int((bin - (test >> 8)) & 255 > test & 255)


SPLIT_FIELDS = len(Split.dtype)


def empty_forest(n_trees: int, capacity: int, width: int) -> Forest:
    """Allocate room for `n_trees` trees with `capacity` leaves in all, of `width` values each.

    Pages that stay untouched cost no memory.
    """
    return Forest(
        trees=np.empty(n_trees, Tree.dtype),
        splits=np.empty(capacity, Split.dtype),
        gains=np.empty(capacity, np.float32),
        sets=np.empty((capacity, SET_BYTES), np.uint8),
        values=np.empty((capacity, width), np.float32),
        covers=np.empty(capacity, np.int32),
        width=width,
        capacity=capacity,
    )


@dataclass(frozen=True, eq=False)
class Trees:
    """Finished trees, one after another.

    Parameters
    ----------
    sizes : ndarray of shape (trees, 3), int64
        The number of splits, the number of category sets, and the first output.
    splits : ndarray of shape (splits, 5), int32
        The fields of `Split`.
    gains : ndarray of shape (splits,), float32
    sets : ndarray of shape (sets, 32), uint8
        A bit for each bin that goes right.
    values : ndarray of shape (leaves, width), float32
    covers : ndarray of shape (leaves,), integer
        The distinct rows of the tree's sample in each leaf. A booster divides the rows of a last
        split as its hessians, which is exact when those are equal. Weights are not summed, because
        a weight could identify a row. Empty in models saved before 0.3.0.
    """

    sizes: np.ndarray
    splits: np.ndarray
    gains: np.ndarray
    sets: np.ndarray
    values: np.ndarray
    covers: np.ndarray

    @classmethod
    def drain(cls, forest: Forest) -> "Trees":
        """Copy out the trees in their order, and empty the forest."""
        trees = forest.trees[: forest.n_trees]
        splits = concatenate_ranges(trees["first_split"], trees["n_splits"])
        leaves = concatenate_ranges(trees["first_leaf"], trees["n_splits"] + 1)
        forest.n_trees = forest.n_splits = forest.n_sets = 0
        return cls(
            np.column_stack([trees["n_splits"], trees["n_sets"], trees["output"]]),
            forest.splits.view(np.int32).reshape(-1, SPLIT_FIELDS).take(splits, axis=0),
            forest.gains.take(splits),
            forest.sets.take(concatenate_ranges(trees["first_set"], trees["n_sets"]), axis=0),
            forest.values.take(leaves, axis=0),
            forest.covers.take(leaves),
        )

    @classmethod
    def join(cls, parts: Sequence["Trees"]) -> "Trees":
        """Concatenate batches of trees."""
        if len(parts) == 1:
            return parts[0]
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.sizes)

    def first(self, count: int) -> "Trees":
        """Keep the first `count` trees."""
        n_splits, n_sets, _ = self.sizes[:count].sum(axis=0)
        n_leaves = n_splits + count
        return Trees(
            self.sizes[:count],
            self.splits[:n_splits],
            self.gains[:n_splits],
            self.sets[:n_sets],
            self.values[:n_leaves],
            self.covers[:n_leaves],
        )

    def weighted(self, weights: np.ndarray) -> "Trees":
        """Each tree's values and gains, times its weight."""
        weights, n_splits = weights.astype(np.float32), self.sizes[:, 0]
        values = self.values * np.repeat(weights, n_splits + 1)[:, None]
        return replace(self, values=values, gains=self.gains * np.repeat(weights, n_splits))

    def into_outputs(self, outputs: np.ndarray | int) -> "Trees":
        """Set the first score that each tree, or every tree, adds to."""
        sizes = self.sizes.copy()
        sizes[:, 2] = outputs
        return replace(self, sizes=sizes)

    @cached_property
    def used_features(self) -> np.ndarray:
        """The features that some split tests, ascending, as int32."""
        return np.flatnonzero(np.bincount(self.splits[:, 0])).astype(np.int32)

    @cached_property
    def struct(self) -> Forest:
        trees = np.empty(len(self), Tree.dtype)
        trees["n_splits"], trees["n_sets"], trees["output"] = self.sizes.T
        trees["first_split"], trees["first_set"], _ = (np.cumsum(self.sizes, axis=0) - self.sizes).T
        trees["first_leaf"] = trees["first_split"] + np.arange(len(self))
        splits, width = self.splits.reshape(-1).view(Split.dtype), self.values.shape[1]
        return Forest(
            trees=trees,
            n_trees=len(self),
            splits=splits,
            sets=self.sets,
            values=self.values,
            width=width,
            capacity=len(self.values),
        )
