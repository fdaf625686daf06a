"""Sparse columns whose only entry is in the same row, as rare words' are.

Once standardised, such twins are equal but for their signs. Coordinate descent is very slow to
share a weight among them, so it moves their total, which is then shared out in closed form.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from automl_algorithms.linear.design import Design


class Twins(NamedTuple):
    """`leaders` are the positions of each group's first. The rest have a value for each weight."""

    leaders: np.ndarray
    groups: np.ndarray
    signs: np.ndarray

    @classmethod
    def among(cls, design: Design, outputs: np.ndarray, columns: np.ndarray) -> Twins:
        leader, signs = np.arange(len(columns)), np.ones(len(columns))
        if design.is_sparse:
            entries, rows, starts = design.by_column
            lone = np.flatnonzero(starts[columns + 1] - starts[columns] == 1)
            lone = lone[entries[starts[columns[lone]]] != 0]
            places = starts[columns[lone]]
            cells = outputs[lone] * design.n_rows + rows[places]
            _, firsts, group = np.unique(cells, return_index=True, return_inverse=True)
            leader[lone] = lone[firsts][group]
            signs[lone] = np.sign(entries[places] * entries[places[firsts]][group])
        is_leader = leader == np.arange(len(columns))
        return cls(np.flatnonzero(is_leader), (np.cumsum(is_leader) - 1)[leader], signs)

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.groups)

    def totals(self, weights: np.ndarray) -> np.ndarray:
        return np.bincount(self.groups, self.signs * weights).astype(np.float64, copy=False)

    def shared(self, totals: np.ndarray, equally: bool) -> np.ndarray:
        """An L2 term is least with equal shares. Without one, the leader takes all."""
        if equally:
            return self.signs * (totals / self.sizes)[self.groups]
        weights = np.zeros(len(self.groups))
        weights[self.leaders] = totals
        return weights
