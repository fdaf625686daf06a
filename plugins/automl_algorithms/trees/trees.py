"""Finished trees, as compact arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from automl_algorithms.trees.engine.forest import SET_BYTES, Forest, Split, Tree

SPLIT_FIELDS = len(Split.dtype)


def _ranges(firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    ends = np.cumsum(counts)
    return np.repeat(firsts - (ends - counts), counts) + np.arange(counts.sum())


def empty_forest(n_trees: int, capacity: int, width: int) -> Forest:
    """Room for kernels to write in. Pages that stay untouched cost no memory."""
    return Forest(
        trees=np.empty(n_trees, Tree.dtype),
        splits=np.empty(capacity, Split.dtype),
        gains=np.empty(capacity, np.float32),
        sets=np.empty((capacity, SET_BYTES), np.uint8),
        values=np.empty((capacity, width), np.float32),
        width=width,
        capacity=capacity,
    )


@dataclass(frozen=True, eq=False)
class Trees:
    #: (trees, 3): the number of splits, the number of sets, and the first output.
    sizes: np.ndarray
    #: (splits, 5): the fields of `Split`.
    splits: np.ndarray
    gains: np.ndarray
    sets: np.ndarray
    #: (leaves, width)
    values: np.ndarray

    @classmethod
    def drain(cls, forest: Forest) -> Trees:
        """Copy out the trees in their order, and empty the forest."""
        trees = forest.trees[: forest.n_trees]
        splits = _ranges(trees["first_split"], trees["n_splits"])
        forest.n_trees = forest.n_splits = forest.n_sets = 0
        return cls(
            np.column_stack([trees["n_splits"], trees["n_sets"], trees["output"]]),
            forest.splits.view(np.int32).reshape(-1, SPLIT_FIELDS).take(splits, axis=0),
            forest.gains.take(splits),
            forest.sets.take(_ranges(trees["first_set"], trees["n_sets"]), axis=0),
            forest.values.take(_ranges(trees["first_leaf"], trees["n_splits"] + 1), axis=0),
        )

    @classmethod
    def join(cls, parts: Sequence[Trees]) -> Trees:
        if len(parts) == 1:
            return parts[0]
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.sizes)

    def first(self, count: int) -> Trees:
        n_splits, n_sets, _ = self.sizes[:count].sum(axis=0)
        splits, gains, values = self.splits[:n_splits], self.gains[:n_splits], self.values
        return Trees(
            self.sizes[:count], splits, gains, self.sets[:n_sets], values[: n_splits + count]
        )

    def weighted(self, weights: np.ndarray) -> Trees:
        """Each tree's values and gains, times its weight."""
        weights, n_splits = weights.astype(np.float32), self.sizes[:, 0]
        values = self.values * np.repeat(weights, n_splits + 1)[:, None]
        return replace(self, values=values, gains=self.gains * np.repeat(weights, n_splits))

    def into_outputs(self, outputs: np.ndarray | int) -> Trees:
        sizes = self.sizes.copy()
        sizes[:, 2] = outputs
        return replace(self, sizes=sizes)

    @cached_property
    def native(self) -> Forest:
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
        )
