"""Training and validation rows, binned once for every learner and trial."""

import math
from dataclasses import dataclass

import numpy as np

import automl
from automl_algorithms._numba.threads import ThreadTeam
from automl_algorithms.trees.binning.derived import DerivedColumns
from automl_algorithms.trees.binning.features import (
    BinMapperBuilder,
    FeaturePlan,
    add_plain_features,
    sample_rows,
)
from automl_algorithms.trees.binning.layout import (
    BinnedData,
    add_row_major_copy,
    assign_cells,
    zeros,
)
from automl_algorithms.trees.binning.mapper import (
    BLOCK,
    UNCROSSED,
    BinMapper,
    make_team,
    n_blocks,
    padded_stride,
)
from automl_algorithms.trees.binning.sparse import bin_sparse
from automl_algorithms.trees.binning.target_statistics import (
    TargetStatistics,
    add_target_statistics,
)

MAX_ROWS = 2**30
#: A forest writes every column, and those of a large sparse matrix could dwarf the matrix itself.
_MAX_SPARSE_BYTES_IN_MEMORY = 2**29
_MAX_GATHERED_CELLS = 2**25


@dataclass(frozen=True, eq=False)
class Dataset:
    """A fold's training and validation rows, binned. Rows of weight 0 are left out.

    Attributes
    ----------
    mapper : BinMapper
    bins : BinnedData
    n_columns, n_classes : int
        Those of the fold. Regression has 0 classes.
    objective : automl.Objective
    targets : ndarray of shape (bins.stride,), float32
        In the order of `bins.columns`. A target is `offset + scale * stored`.
    weights : ndarray of shape (bins.stride,), float32, or None
        A weight is `weight_scale * stored`.
    on_disk : bool
        Whether the bins are mapped from a temporary file.
    """

    mapper: BinMapper
    bins: BinnedData
    n_columns: int
    n_classes: int
    objective: automl.Objective
    targets: np.ndarray
    offset: float
    scale: float
    weights: np.ndarray | None
    weight_scale: float
    on_disk: bool
    #: Whether the validation rows were taken from the training fold.
    is_held_out: bool
    #: The columns that `mapper` reads after the table's own.
    derived: DerivedColumns
    #: (features,) int8: the direction of each feature's monotone constraint, if there is any.
    monotone: np.ndarray | None = None

    @property
    def train_rows(self) -> slice:
        return slice(0, self.bins.n_rows)

    @property
    def valid_rows(self) -> slice:
        return slice(self.bins.valid_start, self.bins.valid_stop)

    @property
    def has_valid(self) -> bool:
        return self.bins.valid_stop > self.bins.valid_start

    def weights_of(self, rows: slice) -> np.ndarray:
        """Give the stored weights of these rows as float64, or ones if there are none."""
        if self.weights is None:
            return np.ones(rows.stop - rows.start)
        return self.weights[rows].astype(np.float64)

    def weight_of(self, rows: slice) -> float:
        """Sum the stored weights of these rows."""
        if self.weights is None:
            return float(rows.stop - rows.start)
        return float(self.weights[rows].sum(dtype=np.float64))


def _power_of_two_above(value: float) -> float:
    return math.ldexp(1.0, min(math.frexp(value)[1], 1023))


def _target_units(train: automl.Fold) -> tuple[float, float]:
    if train.objective.link == "softmax":
        return 0.0, 1.0
    if train.objective.link == "log":
        return 0.0, _power_of_two_above(float(np.average(train.target, weights=train.weights)))
    target, weights = train.target, train.weights
    if weights is not None:
        target, weights = target[weights > 0], weights[weights > 0]
    low, high, step = float(target.min()), float(target.max()), len(target) // 1024 + 1
    # The median, unlike the mean, leaves ordinary rows their precision beside a huge outlier.
    sample = target[::step]
    if weights is None:
        middle = float(np.sort(sample)[(len(sample) - 1) // 2])
    else:
        middle = float(np.quantile(sample, 0.5, weights=weights[::step], method="inverted_cdf"))
    return middle, _power_of_two_above(max(high - middle, middle - low))


def _weight_units(train: automl.Fold) -> tuple[float, float]:
    """What to divide weights by, and what a stored weight of 1 then stands for.

    The heaviest row counts as at least one row, so that weights which sum to 1 still let
    `min_child_weight` and `reg_lambda` mean what they usually do.
    """
    if train.weights is None:
        return 1.0, 1.0
    heaviest = float(train.weights.max())
    divisor = heaviest if heaviest < 1 else _power_of_two_above(heaviest) if heaviest > 1024 else 1
    return divisor, max(divisor, 1.0)


def _assign_slots(
    train: automl.Fold, valid: automl.Fold | None, held_out: np.ndarray | None, min_weight: float
) -> tuple[list[np.ndarray], BinnedData]:
    """Where each fold's rows go. Rows that weigh nothing all go to one spare place."""
    is_train = (
        np.ones(len(train.target), bool) if train.weights is None else train.weights > min_weight
    )
    is_valid = np.zeros_like(is_train)
    if held_out is not None:
        is_train, is_valid = is_train & ~held_out, is_train & held_out
    n_rows, n_valid = int(np.count_nonzero(is_train)), int(np.count_nonzero(is_valid))
    valid_start = n_blocks(n_rows) * BLOCK
    valid_stop = valid_start + (n_valid if valid is None else len(valid.target))
    stride = padded_stride(valid_stop)
    slots = [np.full(len(is_train), stride - 1, np.int32)]
    slots[0][is_train] = np.arange(n_rows, dtype=np.int32)
    slots[0][is_valid] = np.arange(valid_start, valid_start + n_valid, dtype=np.int32)
    if valid is not None:
        slots.append(np.arange(valid_start, valid_stop, dtype=np.int32))
    return slots, BinnedData(
        n_rows=n_rows, valid_start=valid_start, valid_stop=valid_stop, stride=stride
    )


def _scatter(
    parts: list[np.ndarray], slots: list[np.ndarray], offset: float, scale: float, size: int
) -> np.ndarray:
    result, step = np.zeros(size, np.float32), 1 << 16
    for values, slot in zip(parts, slots, strict=True):
        for start in range(0, len(values), step):
            scaled = (values[start : start + step] - offset) / scale
            result[slot[start : start + step]] = np.clip(scaled, -1e15, 1e15)
    result[-1] = 0
    return result


def _in_memory(table: automl.Table) -> automl.Table:
    """A table whose columns are cheap to read more than once. A large one is read in chunks."""
    is_large = table.n_rows * table.n_columns > _MAX_GATHERED_CELLS
    if is_large or table.is_streamed or table.is_sparse or table.is_columnar:
        return table
    return automl.Table.from_array(table.dense(), table.columns)


def _bin_tables(
    bins: BinnedData,
    folds: list[automl.Fold],
    slots: list[np.ndarray],
    plan: FeaturePlan,
    derived: DerivedColumns,
    targets: np.ndarray,
    weights: np.ndarray | None,
    team: ThreadTeam,
) -> tuple[BinMapper, bool]:
    """Fill `bins`. Return the mapper, and whether the bins are on disk."""
    tables, builder, n_rows = (
        [_in_memory(fold.table) for fold in folds],
        BinMapperBuilder(),
        bins.n_rows,
    )
    add_plain_features(
        builder, plan, sample_rows(tables[0], np.flatnonzero(slots[0] < bins.valid_stop), team)
    )
    training_bins = {}
    if plan.target_encoded or plan.keys:
        row_weights = np.ones(n_rows) if weights is None else weights[:n_rows].astype(np.float64)
        statistics = TargetStatistics(targets[:n_rows], row_weights, folds[0].n_classes, builder)
        is_train = slots[0] < n_rows
        training_bins = add_target_statistics(statistics, plan, tables[0], is_train, derived, team)
    mapper, sizes = builder.build()
    bins.n_features, bins.n_ordered = len(sizes), builder.n_ordered
    is_large = bins.stride * len(sizes) > _MAX_SPARSE_BYTES_IN_MEMORY
    on_disk = tables[0].is_streamed or (tables[0].is_sparse and is_large)
    bins.columns = zeros((len(sizes), bins.stride), np.uint8, on_disk)
    assign_cells(bins, sizes)
    is_plain = (mapper.features["operation"] == UNCROSSED).all()
    if is_plain and not (derived.steps or training_bins) and all(t.is_sparse for t in tables):
        matrices = [table.sparse() for table in tables]
        bin_sparse(mapper, matrices, np.concatenate(slots), bins, on_disk, team)
        return mapper, on_disk
    for table, slot in zip(tables, slots, strict=True):
        start = 0
        for chunk in derived.chunks(table, team.capacity):
            mapper.transform(chunk, slot[start:], bins.columns, team)
            start += chunk.n_rows
    for feature, column in training_bins.items():
        bins.columns[feature, :n_rows] = column
    add_row_major_copy(bins, on_disk, team)
    return mapper, on_disk


def build_dataset(
    train: automl.Fold,
    valid: automl.Fold | None,
    plan: FeaturePlan,
    threads: int,
    held_out: np.ndarray | None = None,
) -> Dataset:
    """Choose the features from the training rows, and bin both folds with them.

    Parameters
    ----------
    train : automl.Fold
    valid : automl.Fold or None
        Rows to stop early on.
    plan : FeaturePlan
    threads : int
    held_out : ndarray of shape (training rows,), bool, optional
        The rows of `train` to validate on, when there is no `valid`.

    Returns
    -------
    Dataset
    """
    if len(train.target) > MAX_ROWS:
        raise automl.InputError(f"Trees can learn from at most {MAX_ROWS:,} rows.")
    if not len(train.target) or (train.weights is not None and not train.weights.any()):
        raise automl.InputError("There is no row to learn from: every weight is zero.")
    folds, n_columns = [train] if valid is None else [train, valid], train.table.n_columns
    (offset, scale), (divisor, weight_scale) = _target_units(train), _weight_units(train)
    slots, bins = _assign_slots(train, valid, held_out, 1e-30 * divisor)
    targets = _scatter([fold.target for fold in folds], slots, offset, scale, bins.stride)
    weights = None
    if any(fold.weights is not None for fold in folds):
        parts = [np.ones(len(f.target)) if f.weights is None else f.weights for f in folds]
        weights = _scatter(parts, slots, 0.0, divisor, bins.stride)
    team = make_team(train.table.n_rows * n_columns, threads)
    derived = plan.derived.copy() if plan.derived else DerivedColumns(n_columns)
    mapper, on_disk = _bin_tables(bins, folds, slots, plan, derived, targets, weights, team)
    return Dataset(
        mapper,
        bins,
        n_columns,
        train.n_classes,
        train.objective,
        targets,
        offset,
        scale,
        weights,
        weight_scale,
        on_disk,
        held_out is not None,
        derived,
        _monotone_signs(train, mapper) if train.objective.monotone else None,
    )


def _monotone_signs(train: automl.Fold, mapper: BinMapper) -> np.ndarray:
    """A constrained column is numeric and is never crossed, so it has one feature or none."""
    signs = np.append(train.objective.monotone_signs(train.table.columns), np.int8(0))
    return signs.take(mapper.features["source"], mode="clip")  # derived columns take the last


def cached_dataset(
    train: automl.Fold, valid: automl.Fold | None, plan: FeaturePlan, threads: int
) -> Dataset:
    """Call `build_dataset` once for all the fits that share these folds and this plan."""
    return train.cached(("trees", valid, plan), lambda: build_dataset(train, valid, plan, threads))
