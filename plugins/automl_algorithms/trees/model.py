"""The fitted model of every tree learner."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

import automl
from automl_algorithms.trees.coding import Coder
from automl_algorithms.trees.dataset import team_for
from automl_algorithms.trees.engine.binning import ALONE, BLOCK
from automl_algorithms.trees.engine.prediction import IDENTITY, Ensemble, Prediction, predict_rows
from automl_algorithms.trees.sources import Sources, in_pieces, n_blocks
from automl_algorithms.trees.trees import Trees

_TREE_VISITS_AT_ONCE = 1 << 23
_VOTES_AT_ONCE = 1 << 20


def weighted_median(votes: np.ndarray, says: np.ndarray) -> np.ndarray:
    """For each row of (rows, voters), the lowest vote that with those below has half the say."""
    order = np.argsort(votes, axis=1)
    middle = (np.cumsum(says[order], axis=1) < says.sum() / 2).sum(axis=1)
    rows = np.arange(len(votes))
    return votes[rows, order[rows, middle]]


@dataclass(frozen=True, eq=False)
class TreeModel(automl.Model):
    """Scores are `starting_scores` plus the leaves; `link` makes them probabilities.

    A regression model predicts `offset + scale * score`. With `says`, each tree has a score of
    its own, and the model takes their weighted median.
    """

    coder: Coder
    trees: Trees
    starting_scores: np.ndarray
    link: int
    n_columns: int
    offset: float = 0.0
    scale: float = 1.0
    says: np.ndarray | None = None
    #: What the fit recorded, such as the loss after each round.
    history: Mapping[str, np.ndarray] = field(default_factory=dict)
    settled: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def _ensemble(self) -> Ensemble:
        used = np.flatnonzero(np.bincount(self.trees.splits[:, 0])).astype(np.int32)
        return Ensemble(
            coding=self.coder.native,
            used=used,
            n_used=len(used),
            forest=self.trees.native,
            n_outputs=len(self.starting_scores),
            starting_scores=self.starting_scores,
            link=self.link,
        )

    def predict(self, table: automl.Table, threads: int) -> np.ndarray:
        if table.n_columns != self.n_columns:
            raise automl.InputError(
                f"The model needs {self.n_columns} columns, not {table.n_columns}."
            )
        n_outputs = len(self.starting_scores)
        results = np.empty(table.n_rows if self.link == IDENTITY else (table.n_rows, n_outputs))
        limit = _TREE_VISITS_AT_ONCE if self.says is None else _VOTES_AT_ONCE
        start, most_rows = 0, max(limit // (len(self.trees) + 1), BLOCK * threads)
        for piece in in_pieces(table, most_rows):
            part = results[start : start + piece.n_rows]
            if self.says is None:
                self._predict_into(part, piece, threads)
            else:
                votes = np.empty((piece.n_rows, n_outputs))
                self._predict_into(votes, piece, threads)
                part[:] = weighted_median(votes, self.says)
            start += piece.n_rows
        return results * self.scale + self.offset if self.link == IDENTITY else results

    def _predict_into(self, results: np.ndarray, table: automl.Table, threads: int) -> None:
        blocks, sources = n_blocks(table.n_rows), Sources(table)
        team = team_for(table.n_rows * len(self.trees), min(threads, blocks))
        job = Prediction(
            ensemble=self._ensemble,
            sources=sources.records,
            n_rows=table.n_rows,
            tiles=np.empty((team.capacity, len(self.coder.features), BLOCK), np.uint8),
            scores=np.empty((team.capacity, len(self.starting_scores), BLOCK), np.float32),
            results=results,
        )
        team.run(predict_rows, job, blocks)

    def details(self) -> Mapping[str, Any]:
        features, halves = self.coder.features[self.trees.splits[:, 0]], self.trees.gains / 2
        # A feature that combines two columns gives each half of its gain.
        others = np.where(features["operation"] == ALONE, features["source"], features["other"])
        gains = sum(np.bincount(c, halves, self.n_columns) for c in (features["source"], others))
        importances = gains / (np.sum(gains) or 1.0)
        return {"feature_importances": importances, **self.history, **self.settled}

    def settled_params(self) -> Mapping[str, Any]:
        return self.settled

    def state(self) -> automl.ModelState:
        from automl_algorithms.trees.saving import save

        return save(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles and copies hold the arrays alone, never the addresses that kernels use."""
        from automl_algorithms.trees.saving import restore

        return restore, (self.state(),)
