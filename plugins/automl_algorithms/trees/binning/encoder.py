"""The binning that the tree models of one fold share in an ensemble.

The edges of numeric columns depend only on the fold's rows and `max_bin`, and searching them is
most of the cost of binning. Categories, target statistics and crosses vary with a model's
settings, so they stay with the model.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import automl
from automl_algorithms.trees.binning.derived import DerivedColumns
from automl_algorithms.trees.binning.mapper import (
    BLOCK,
    VALUES_PER_CHUNK,
    BinMapper,
    BinningJob,
    Sources,
    bin_rows,
    iter_chunks,
    make_team,
    n_blocks,
    padded_stride,
)

#: Starts the names of the encoder's arrays in a saved model.
ENCODER_PREFIX = "encoder_"
_MAX_ALWAYS_SHARED = 64
_MAX_FEATURES_PER_USED = 4


class BinnedChunk(NamedTuple):
    """Consecutive rows of a table, ready for prediction.

    Attributes
    ----------
    sources : Sources
        The rows' raw values.
    n_rows : int
    bins : ndarray of shape (shared features, at least n_rows + BLOCK), uint8, or None
        The bins of a model's leading features, if an encoder has made them.
    """

    sources: Sources
    n_rows: int
    bins: np.ndarray | None = None

    def extended(self, derived: DerivedColumns, threads: int) -> Iterator["BinnedChunk"]:
        """Give the same rows and bins with a model's derived columns, in smaller chunks."""
        if not derived.steps or self.bins is None:
            yield self
            return
        start = 0
        for part in derived.chunks(self.sources.table, threads):
            bins = self.bins[:, start : start + part.n_rows + BLOCK].copy()
            yield BinnedChunk(Sources(part), part.n_rows, bins)
            start += part.n_rows


def sharing_pays(n_features: int, n_used: int) -> bool:
    """Decide whether a model that splits on `n_used` of an encoder's features should use it.

    A model that uses few columns of a wide table is smaller and faster with only their edges.
    """
    return 0 < n_features <= max(_MAX_ALWAYS_SHARED, _MAX_FEATURES_PER_USED * n_used)


def check_columns(table: automl.Table, n_columns: int) -> None:
    """Raise `InputError` unless the table has this many columns. Kernels check no index."""
    if table.n_columns != n_columns:
        raise automl.InputError(f"The model needs {n_columns} columns, not {table.n_columns}.")


@dataclass(frozen=True, eq=False)
class BinEncoder(automl.Encoder):
    """Bins the numeric columns of new rows, once for several tree models.

    Parameters
    ----------
    mapper : BinMapper
        The features to make.
    n_columns : int
        The number of columns in the training table.
    """

    mapper: BinMapper
    n_columns: int

    def encode(self, table: automl.Table, threads: int) -> list[BinnedChunk] | automl.Table:
        """Bin a table.

        Parameters
        ----------
        table : automl.Table
        threads : int

        Returns
        -------
        list of BinnedChunk, or automl.Table
            A streamed or large sparse table is returned as it is, because its chunks might not
            fit in memory together. Each model then bins it, a chunk at a time.
        """
        check_columns(table, self.n_columns)
        is_large = table.n_rows * table.n_columns > VALUES_PER_CHUNK
        if table.is_streamed or (table.is_sparse and is_large):
            return table
        return [self._bin(chunk, threads) for chunk in iter_chunks(table)]

    def _bin(self, table: automl.Table, threads: int) -> BinnedChunk:
        sources, n_rows, n_features = Sources(table), table.n_rows, len(self.mapper.features)
        bins = np.empty((n_features, padded_stride(n_rows)), np.uint8)
        job = BinningJob(
            mapper=self.mapper.struct,
            sources=sources.records,
            n_rows=n_rows,
            columns=bins,
            stride=bins.shape[1],
            slots=np.arange(n_rows, dtype=np.int32),
        )
        make_team(n_rows * n_features, threads).run(bin_rows, job, n_blocks(n_rows))
        return BinnedChunk(sources, n_rows, bins)

    def state(self) -> automl.ModelState:
        """Give the bin edges, under the names that they have in `TreeModel.state`."""
        return automl.ModelState(self.mapper.arrays(ENCODER_PREFIX), {"n_columns": self.n_columns})
