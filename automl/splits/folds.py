"""From a shared table and its splits to the folds that an algorithm is given."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from mmap import mmap
from typing import Any, NamedTuple

import numpy as np

from automl._utils.estimator_runner import pack_frame, unpack_frame
from automl._utils.plain import decode, encode, plain, to_json
from automl.contract.algorithm import Algorithm, supported_objective
from automl.contract.extensions import Metric
from automl.contract.fold import Fold, Task
from automl.contract.objective import MIN_SHARE_WITHOUT_LINK, Objective, TargetTransform
from automl.contract.table import Column, MatrixCells, SelectedCells, Table
from automl.preprocessing.ngrams import Corpus, corpora_of, with_corpora
from automl.preprocessing.scaling import check_magnitude
from automl.preprocessing.stage import FeatureStage, needs_stage
from automl.splits.duplicates import cross_fitting_units
from automl.splits.splitter import RowPair, Splits
from automl.tables.problem import Problem
from automl.tables.storage import mapped_copy, row_major

_MIN_BYTES_ON_DISK = 2**23
#: Larger validation and test tables are gathered anew for each prediction.
_MAX_COPIED_CELLS = 2**24


@plain
class Subsampling(NamedTuple):
    """What a short budget allows: the last folds, and a share of their training rows."""

    folds: int
    row_share: float = 1.0

    def sample(self, rows: np.ndarray) -> np.ndarray:
        """A larger share keeps all the rows of a smaller one."""
        if self.row_share >= 1:
            return rows
        return rows[np.random.default_rng(0).random(len(rows), np.float32) < self.row_share]


@plain
class PackedFrame(NamedTuple):
    """A table's original features and target as bytes, for the estimators: see `pack_frame`."""

    features: np.ndarray
    target: np.ndarray
    #: The group code of each row, where the splits use them.
    groups: np.ndarray | None

    @classmethod
    def of(cls, problem: Problem) -> PackedFrame | None:
        if problem.frame is None:
            return None
        frames = problem.frame.features, problem.frame.target.to_frame()
        features, target = (np.frombuffer(pack_frame(frame), np.uint8) for frame in frames)
        return cls(features, target, problem.groups)

    def unpack(self) -> tuple[Any, Any]:
        """A DataFrame and a Series."""
        features, target = (unpack_frame(part.tobytes()) for part in (self.features, self.target))
        return features, target.iloc[:, 0]


@dataclass(frozen=True, eq=False)
class SearchData:
    """All that a worker needs of one dataset. Its arrays can be memory-mapped."""

    table: Table
    y: np.ndarray
    weights: np.ndarray | None
    task: Task
    n_classes: int
    splits: Splits
    objective: Objective
    subsampling: Subsampling | None = None
    #: The original columns, if an estimator needs them.
    frame: PackedFrame | None = None
    #: For a table that needs a `FeatureStage`: see `cross_fitting_units`.
    units: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        problem: Problem,
        splits: Splits,
        objective: Objective | None = None,
        subsampling: Subsampling | None = None,
    ) -> SearchData:
        """Gather a problem's features into one matrix. No `objective` means the task's default."""
        if problem.task == "regression":
            check_magnitude(f"The target {problem.target.name!r}", problem.y)
        table, task = problem.table, problem.task
        rows = table.sparse().tocsr() if table.is_sparse else row_major(table)
        table, objective = (
            with_corpora(Table.from_array(rows, table.columns), corpora_of(table)),
            objective or Objective.default(task),
        )
        return cls(
            table,
            problem.y,
            problem.weights,
            task,
            problem.n_classes,
            splits,
            objective,
            subsampling,
            PackedFrame.of(problem),
            cross_fitting_units(problem) if needs_stage(table) else None,
        )

    def on_disk(self) -> SearchData:
        """Move a large table's cells to a mapped temporary file, which the system can page out."""
        cells = self.table.dense()
        if cells.nbytes < _MIN_BYTES_ON_DISK or isinstance(cells.base, mmap):
            return self
        mapped = mapped_copy(self.table, cells.dtype)
        return replace(self, table=replace(self.table, cells=MatrixCells(mapped)))

    def inner_pairs(self, split: int) -> list[RowPair]:
        """The training and validation rows of the inner folds that trials use."""
        if self.subsampling is None:
            return self.splits.inner(split)
        pairs = self.splits.inner(split, self.subsampling.folds)
        return [(self.subsampling.sample(train), valid) for train, valid in pairs]

    @property
    def row_share(self) -> float:
        """The share of their training rows that the inner folds use."""
        return self.subsampling.row_share if self.subsampling else 1.0

    def grown(self, row_share: float | None) -> SearchData:
        """The same folds with another share of their training rows, if one is given."""
        if row_share is None or self.subsampling is None:
            return self
        return replace(self, subsampling=self.subsampling._replace(row_share=row_share))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Convert it to named arrays, for a file. Only dense tables leave their process."""
        table = [[[name, list(levels)] for name, levels in self.table.columns], self.table.dense()]
        arrays: dict[str, np.ndarray] = {}
        table.append([[at, each.name, each.counts] for at, each in corpora_of(self.table).items()])
        header = to_json(encode(vars(self) | {"table": table}, arrays)).encode()
        contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        return contiguous | {"header": np.frombuffer(header, np.uint8)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> SearchData:
        """The inverse of `to_arrays`. Nothing is copied."""
        fields: dict[str, Any] = decode(arrays["header"].tobytes(), arrays)
        names_and_levels, matrix, texts = fields.pop("table")
        columns = tuple(Column(name, tuple(levels)) for name, levels in names_and_levels)
        corpora = {at: Corpus(name, counts) for at, name, counts in texts}
        return cls(with_corpora(Table.from_array(matrix, columns), corpora), **fields)


@dataclass(frozen=True, eq=False)
class Truth:
    """Labels in the user's units, which stay with the core."""

    y: np.ndarray
    weights: np.ndarray | None

    @classmethod
    def joined(cls, parts: Sequence[Truth]) -> Truth:
        weights = [part.weights for part in parts if part.weights is not None]
        y = np.concatenate([part.y for part in parts])
        return cls(y, np.concatenate(weights) if weights else None)

    def take(self, rows: np.ndarray) -> Truth:
        return Truth(self.y[rows], None if self.weights is None else self.weights[rows])

    def score(self, metric: Metric, predictions: np.ndarray) -> float:
        return float(metric.score(self.y, predictions, self.weights))


@dataclass(frozen=True, eq=False)
class FoldFeatures:
    """What the models of one fold are given, and the stage that made it, if the table needs one."""

    stage: FeatureStage | None
    train: Table
    valid: Table
    test: Table


class SplitFolds:
    """The inner folds and test rows of one outer split, made once for all its trials.

    Attributes
    ----------
    transform : TargetTransform
        The units in which the split's predictions are stored and averaged. It is learnt from the
        split's training rows.
    valid_truths : list of Truth
        The labels of each inner fold's validation rows.
    test_table : Table
        The test rows, before any `FeatureStage`. A model is given those of `features`.
    test_truth : Truth
        Their labels.
    """

    def __init__(self, data: SearchData, split: int) -> None:
        self.data = data
        self.train_rows, self.test_rows = data.splits.outer(split)
        self.pairs = data.inner_pairs(split)
        self.transform = self._transform(data.objective)
        self.valid_tables = [self._copy(valid) for _, valid in self.pairs]
        self.valid_truths = [self.truth(valid) for _, valid in self.pairs]
        self.test_table, self.test_truth = self._copy(self.test_rows), self.truth(self.test_rows)
        self._views: dict[tuple[Objective, bool], LearnerFolds] = {}
        self._lock = threading.Lock()
        self._features: dict[int | None, FoldFeatures] = {}
        self._learning = {fold: threading.Lock() for fold in (*range(len(self.pairs)), None)}

    @cached_property
    def whole_rows(self) -> np.ndarray:
        """The rows of a fit without validation: the training part, or the budget's share of it."""
        subsampling = self.data.subsampling
        return subsampling.sample(self.train_rows) if subsampling else self.train_rows

    def features(self, fold: int | None) -> FoldFeatures:
        """The tables of an inner fold or, for None, of the whole training part.

        A stage is learnt when it is first needed, and then serves every trial and algorithm.
        """
        # Trials on other threads begin with the same fold. They learn the next ones meanwhile.
        for other in range(len(self.pairs)):
            if fold in self._features or not self._learning[fold].locked():
                break
            if not self._learning[other].locked():
                self._learnt_features(other)
        return self._learnt_features(fold)

    def _learnt_features(self, fold: int | None) -> FoldFeatures:
        with self._learning[fold]:
            if fold not in self._features:
                self._features[fold] = self._learn_features(fold)
            return self._features[fold]

    def _learn_features(self, fold: int | None) -> FoldFeatures:
        data, rows = self.data, self.whole_rows if fold is None else self.pairs[fold][0]
        valid = self._copy(rows[:0]) if fold is None else self.valid_tables[fold]
        if data.units is None:
            return FoldFeatures(None, self.select(rows), valid, self.test_table)
        truth = self.truth(rows)
        target = np.log1p(truth.y) if data.objective.log_target else truth.y
        train = Fold(self.select(rows), target, data.task, data.n_classes, truth.weights)
        stage, table = FeatureStage.learn(train, data.units[rows])
        return FoldFeatures(stage, table, stage.apply(valid), stage.apply(self.test_table))

    def for_algorithm(self, algorithm: Algorithm) -> LearnerFolds:
        """The folds under an objective that the algorithm supports. Equal ones share caches."""
        objective = supported_objective(algorithm, self.data.objective)
        assert objective, "an algorithm that cannot keep the constraints has no study"
        is_scaled = algorithm.scale_target or self.data.task != "regression"
        with self._lock:
            if (objective, is_scaled) not in self._views:
                transform = self._transform(objective) if is_scaled else TargetTransform()
                if objective.link != self.data.objective.link:
                    floor = MIN_SHARE_WITHOUT_LINK * self.transform.scale
                    transform = transform._replace(floor=floor)
                self._views[objective, is_scaled] = LearnerFolds(self, objective, transform)
            return self._views[objective, is_scaled]

    def truth(self, rows: np.ndarray) -> Truth:
        """The labels of the rows at these positions."""
        weights = self.data.weights
        return Truth(
            _frozen(self.data.y[rows]), None if weights is None else _frozen(weights[rows])
        )

    def in_user_units(self, predictions: np.ndarray) -> np.ndarray:
        """Convert predictions from the units of `transform`, to float64."""
        predictions = np.asarray(predictions, np.float64)
        return predictions if self.data.n_classes else self.transform.invert(predictions)

    def select(self, rows: np.ndarray) -> Table:
        """The features of some rows. A dense table's are gathered only when they are used."""
        table = self.data.table
        if table.is_sparse:
            return table.take(rows)
        return replace(table, cells=SelectedCells(np.asarray(table.dense()), rows))

    def _transform(self, objective: Objective) -> TargetTransform:
        truth = self.truth(self.train_rows)
        return objective.target_transform(truth.y, truth.weights)

    def _copy(self, rows: np.ndarray) -> Table:
        table = self.select(rows)
        if table.is_sparse or len(rows) * table.n_columns > _MAX_COPIED_CELLS:
            return table
        return replace(table, cells=MatrixCells(_frozen(table.dense())))


class LearnerFolds:
    """An outer split as a learner sees it.

    Attributes
    ----------
    inner : sequence of (Fold, Fold)
        The training and validation rows of each inner fold.
    objective : Objective
        What the learner minimises.
    transform : TargetTransform
        The units of their target.
    """

    def __init__(self, split: SplitFolds, objective: Objective, transform: TargetTransform) -> None:
        self.objective, self.transform = objective, transform
        # A proxy, so that no cycle keeps a finished split's caches in memory.
        self._split: SplitFolds = weakref.proxy(split)
        self.inner: Sequence[tuple[Fold, Fold]] = _LazyPairs(self, len(split.pairs))
        if needs_stage(split.data.table):
            return  # its features differ between folds, so no fold is a part of another
        self.inner = list(self.inner)
        if split.data.splits.kind != "time" and not split.data.subsampling:
            for train, own in self.inner:
                train.parts.extend(valid for _, valid in self.inner if valid is not own)

    @cached_property
    def whole(self) -> Fold:
        """The split's whole training part."""
        return self._fold(self._split.features(None).train, self._split.whole_rows)

    def _pair(self, fold: int) -> tuple[Fold, Fold]:
        features, (train, valid) = self._split.features(fold), self._split.pairs[fold]
        return self._fold(features.train, train), self._fold(features.valid, valid)

    def _fold(self, table: Table, rows: np.ndarray) -> Fold:
        truth, data = self._split.truth(rows), self._split.data
        target = truth.y if data.n_classes else _frozen(self.transform.apply(truth.y))
        return Fold(table, target, data.task, data.n_classes, truth.weights, self.objective)


class _LazyPairs(Sequence[tuple[Fold, Fold]]):
    """Makes each pair when it is first used, so that a job on one fold learns only that one."""

    def __init__(self, folds: LearnerFolds, count: int) -> None:
        self._folds, self._numbers = weakref.proxy(folds), range(count)
        self._made: dict[int, tuple[Fold, Fold]] = {}

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        if (fold := self._numbers[index]) not in self._made:
            self._made.setdefault(fold, self._folds._pair(fold))
        return self._made[fold]


def _frozen(array: np.ndarray) -> np.ndarray:
    """Every algorithm gets the same arrays, so none may change them."""
    array = np.asarray(array)
    array.flags.writeable = False
    return array
