"""The fitted model of every tree learner, and its saved form."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

import automl
from automl_algorithms._numba.simd import LANES
from automl_algorithms.trees.binning.derived import DerivedColumns
from automl_algorithms.trees.binning.edges import MAX_BINS
from automl_algorithms.trees.binning.encoder import (
    ENCODER_PREFIX,
    BinEncoder,
    BinnedChunk,
    check_columns,
    sharing_pays,
)
from automl_algorithms.trees.binning.mapper import (
    BLOCK,
    NUMERIC,
    UNCROSSED,
    BinMapper,
    Feature,
    Sources,
    iter_chunks,
)
from automl_algorithms.trees.compact import (
    pack_splits,
    split_numbers,
    unpack_splits,
    without_unused_edges,
)
from automl_algorithms.trees.forest import IN_SET, SET_BYTES, SPLIT_FIELDS, Trees
from automl_algorithms.trees.objective import IDENTITY, LINK_NAMES, LOG
from automl_algorithms.trees.predictor import TreePredictor

if TYPE_CHECKING:
    from automl_algorithms.trees.nodes import TreeNodes
    from automl_algorithms.trees.treeshap import TreeExplainer

_TREE_VISITS_PER_CALL = 1 << 23
_SHAP_SECONDS_PER_STEP = 2e-10
_VOTES_PER_CALL = 1 << 20
_MAX_ALWAYS_SHARED_EDGES = 1 << 17
#: With more columns, a model that shares no encoder is saved with only the edges that it tests.
_MAX_COLUMNS_WITH_ALL_EDGES = 64
_MIN_PACKED_SPLITS = 1 << 16
#: Format 1 has no covers, and holds the encoder's features with the others.
FORMAT_VERSION = 2
_HISTORY = "history_"
#: Each array's dtype, and its shape after the first axis.
_ARRAYS: dict[str, tuple[type, tuple[int | None, ...]]] = {
    "features": (np.int32, (len(Feature.dtype),)),
    "lookup": (np.float64, ()),
    "sizes": (np.int64, (3,)),
    "splits": (np.int32, (SPLIT_FIELDS,)),
    "gains": (np.float32, ()),
    "sets": (np.uint8, (SET_BYTES,)),
    "values": (np.float32, (None,)),
    "starting_scores": (np.float32, ()),
}


def weighted_median(votes: np.ndarray, tree_weights: np.ndarray) -> np.ndarray:
    """Find each row's lowest vote that, with those below it, has half of the weight.

    Parameters
    ----------
    votes : ndarray of shape (rows, trees)
    tree_weights : ndarray of shape (trees,)

    Returns
    -------
    ndarray of shape (rows,)
    """
    order = np.argsort(votes, axis=1)
    middle = (np.cumsum(tree_weights[order], axis=1) < tree_weights.sum() / 2).sum(axis=1)
    rows = np.arange(len(votes))
    return votes[rows, order[rows, middle]]


@dataclass(frozen=True, eq=False)
class TreeModel(automl.Model):
    """A fitted tree ensemble. A row's scores are `initial_scores` plus its leaves' values.

    Parameters
    ----------
    mapper : BinMapper
    trees : Trees
    initial_scores : ndarray of shape (outputs,), float32
    link : int
        Turns scores into predictions: IDENTITY, NORMALIZE, SOFTMAX or LOG.
    n_columns : int
    offset, scale : float
        Under IDENTITY, the prediction is `offset + scale * score`. Under LOG, it is its exp.
    tree_weights : ndarray of shape (trees,), float64, optional
        If given, each tree has a score of its own, and the model takes their weighted median.
    history : mapping of str to ndarray
        What the fit recorded, such as the loss after each round.
    settled : mapping
        The parameters that early stopping chose.
    has_all_edges : bool
        False if the model was saved without the edges of unused columns, and so has no encoder.
    derived : DerivedColumns, optional
        The columns that `mapper` reads after the table's own.
    """

    mapper: BinMapper
    trees: Trees
    initial_scores: np.ndarray
    link: int
    n_columns: int
    offset: float = 0.0
    scale: float = 1.0
    tree_weights: np.ndarray | None = None
    history: Mapping[str, np.ndarray] = field(default_factory=dict)
    settled: Mapping[str, Any] = field(default_factory=dict)
    has_all_edges: bool = True
    derived: DerivedColumns | None = None

    def with_derived(self, derived: DerivedColumns) -> "TreeModel":
        """Attach the derived columns that the splits need, and drop unused generated features."""
        if not derived.steps:
            return self
        used = np.union1d(np.arange(self.mapper.n_plain_numeric), self.trees.used_features)
        splits = self.trees.splits.copy()
        mapper, splits[:, 0] = self.mapper.select(used), np.searchsorted(used, splits[:, 0])
        features = mapper.features
        kept, numbers = derived.select(features["source"].tolist() + features["other"].tolist())
        for name in ("source", "other"):
            features[name] = numbers[features[name]]
        trees = replace(self.trees, splits=splits)
        return replace(self, mapper=mapper, trees=trees, derived=kept)

    @cached_property
    def columns(self) -> DerivedColumns:
        """All the columns that `mapper` reads."""
        return self.derived or DerivedColumns(self.n_columns)

    @property
    def is_regression(self) -> bool:
        return self.link in (IDENTITY, LOG)

    @cached_property
    def _predictor(self) -> TreePredictor:
        link = IDENTITY if self.is_regression else self.link
        return TreePredictor(self.mapper, self.trees, self.initial_scores, link)

    @cached_property
    def _encoder(self) -> BinEncoder | None:
        n_features = self.mapper.n_plain_numeric
        n_used = int(np.count_nonzero(self.trees.used_features < n_features))
        n_edges = self.mapper.features["size"][:n_features].sum()
        is_small = n_edges <= max(_MAX_ALWAYS_SHARED_EDGES, len(self.trees.splits))
        if self.has_all_edges and is_small and sharing_pays(n_features, n_used):
            return BinEncoder(self.mapper.plain_numeric, self.n_columns)
        return None

    def predict(self, table: automl.Table, threads: int) -> np.ndarray:
        """Predict a table's rows.

        Parameters
        ----------
        table : automl.Table
            With the training table's columns.
        threads : int

        Returns
        -------
        ndarray of shape (rows,) or (rows, classes), float64
        """
        check_columns(table, self.n_columns)
        step, extended = self._rows_per_call(threads), self.columns.chunks(table, threads)
        tables = (part for wide in extended for part in iter_chunks(wide, step))
        chunks = (BinnedChunk(Sources(part), part.n_rows) for part in tables)
        return self._predict_chunks(chunks, table.n_rows, threads)

    def shared_encoder(self) -> BinEncoder | None:
        """Give the encoder of the numeric columns, unless the trees use few of many."""
        return self._encoder

    def predict_encoded(
        self, encoded: list[BinnedChunk] | automl.Table, threads: int
    ) -> np.ndarray:
        """Give what `predict` would, from the output of `BinEncoder.encode`."""
        if isinstance(encoded, automl.Table):
            return self.predict(encoded, threads)
        chunks = (part for chunk in encoded for part in chunk.extended(self.columns, threads))
        return self._predict_chunks(chunks, sum(chunk.n_rows for chunk in encoded), threads)

    def _rows_per_call(self, threads: int) -> int:
        """Few enough that Ctrl-C is noticed, and that a weighted median's votes stay small."""
        limit = _TREE_VISITS_PER_CALL if self.tree_weights is None else _VOTES_PER_CALL
        return max(limit // (len(self.trees) + 1), BLOCK * threads)

    def _predict_chunks(
        self, chunks: Iterable[BinnedChunk], n_rows: int, threads: int
    ) -> np.ndarray:
        n_outputs, step, done = len(self.initial_scores), self._rows_per_call(threads), 0
        results = np.empty(n_rows if self.is_regression else (n_rows, n_outputs))
        for chunk in chunks:
            for first in range(0, chunk.n_rows, step):
                part = results[done + first : done + min(first + step, chunk.n_rows)]
                if self.tree_weights is None:
                    self._predictor.predict_into(part, chunk, first, threads)
                else:
                    votes = np.empty((len(part), n_outputs))
                    self._predictor.predict_into(votes, chunk, first, threads)
                    part[:] = weighted_median(votes, self.tree_weights)
            done += chunk.n_rows
        if not self.is_regression:
            return results
        results = results * self.scale + self.offset
        return np.exp(results) if self.link == LOG else results

    def to_nodes(self) -> "TreeNodes":
        """List the model as plain nodes, whose tests are on raw values and not on bins."""
        from automl_algorithms.trees.nodes import list_nodes

        return list_nodes(self)

    def to_onnx(self, graph: automl.OnnxGraph, features: automl.Tensor) -> automl.Tensor:
        """Write the trees as ONNX operators."""
        from automl_algorithms.trees.export import to_onnx

        return to_onnx(self.to_nodes(), features)

    def explain(self, table: automl.Table, threads: int) -> automl.Explanation | None:
        """Give exact TreeSHAP values, unless the trees have no covers or vote by their median."""
        check_columns(table, self.n_columns)
        if self.tree_weights is not None or len(self.trees.covers) < len(self.trees.values):
            return None
        return self._explainer.explain(table, threads)

    def explain_seconds(self) -> float:
        """Estimate TreeSHAP's time, which grows with the leaves and the features on their paths."""
        n_leaves, width = self.trees.values.shape
        depth = 1.5 * np.log2(1 + n_leaves / max(len(self.trees), 1))
        path_length = min(depth, len(self.trees.used_features))
        return float(_SHAP_SECONDS_PER_STEP * n_leaves * path_length * (1 + width))

    @cached_property
    def _explainer(self) -> "TreeExplainer":
        from automl_algorithms.trees.treeshap import TreeExplainer

        return TreeExplainer(self.to_nodes())

    def draw(self, uniform: np.ndarray) -> np.ndarray:
        """Draw from the bins, whose edges are quantiles of the training rows."""
        values, features = np.full(uniform.shape, np.nan), self.mapper.features
        is_plain = (features["first_rank"] == NUMERIC) & (features["operation"] == UNCROSSED)
        for source, start, size in features[is_plain][["source", "start", "size"]].tolist():
            edges = self.mapper.lookup[start : start + size]
            if len(edges := edges[np.isfinite(edges)]):
                ends = np.append(edges, np.nextafter(edges[-1], np.inf))
                values[:, source] = ends[(uniform[:, source] * len(ends)).astype(np.intp)]
        return values

    def details(self) -> Mapping[str, Any]:
        """Give each column's share of the gain, the fit's history and its settled parameters."""
        gains = np.zeros(self.n_columns)
        by_feature = np.bincount(self.trees.splits[:, 0], self.trees.gains)
        for feature in self.trees.used_features:
            # A feature that combines columns gives each an equal part of its gain.
            inputs = self.columns.inputs_of(self.mapper.formula(feature))
            gains[inputs] += by_feature[feature] / len(inputs)
        importances = gains / (np.sum(gains) or 1.0)
        return {"feature_importances": importances, **self.history, **self.settled}

    def settled_params(self) -> Mapping[str, Any]:
        """Give the parameters that early stopping chose."""
        return self.settled

    def state(self) -> automl.ModelState:
        """Give the arrays and values from which `restore` rebuilds the model."""
        return _save(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles and copies hold the arrays alone, never the addresses that kernels use."""
        return restore, (self.state(),)


def _save(model: TreeModel) -> automl.ModelState:
    """Save the encoder whole, so that models can share it, and other features only if used."""
    trees, encoder = model.trees, model.shared_encoder()
    arrays = {field.name: getattr(trees, field.name) for field in fields(Trees)}
    arrays["covers"] = trees.covers.astype(np.min_scalar_type(trees.covers.max(initial=0)))
    n_shared = len(encoder.mapper.features) if encoder else 0
    own = trees.used_features[trees.used_features >= n_shared]
    if len(own) and own[-1] >= n_shared + len(own):
        renumbered = np.arange(own[-1] + 1, dtype=np.int32)
        renumbered[own] = n_shared + np.arange(len(own))
        arrays["splits"] = trees.splits.copy()
        arrays["splits"][:, 0] = renumbered[trees.splits[:, 0]]
    mapper = model.mapper.select(own)
    if not encoder and model.n_columns > _MAX_COLUMNS_WITH_ALL_EDGES:
        mapper, arrays["splits"] = without_unused_edges(mapper, arrays["splits"])
    if len(trees.splits) >= _MIN_PACKED_SPLITS:
        arrays |= pack_splits(arrays.pop("splits"), arrays.pop("gains"), trees.sizes[:, 0])
    arrays |= mapper.arrays() | model.columns.arrays()
    if encoder:
        arrays |= encoder.state().arrays
    arrays["starting_scores"] = model.initial_scores
    arrays |= {_HISTORY + name: values for name, values in model.history.items()}
    if model.tree_weights is not None:
        arrays["says"] = model.tree_weights
    values = {name: getattr(model, name) for name in ("link", "n_columns", "offset", "scale")}
    return automl.ModelState(
        arrays, values | {"version": FORMAT_VERSION, "settled": dict(model.settled)}
    )


def restore(state: automl.ModelState) -> TreeModel:
    """Rebuild a model, and check every index that a kernel will follow.

    Parameters
    ----------
    state : automl.ModelState

    Returns
    -------
    TreeModel

    Raises
    ------
    automl.InputError
        If the state is damaged, or in a newer format.
    """
    if (version := state.values.get("version")) not in (1, FORMAT_VERSION):
        raise automl.InputError(
            f"The tree model is in format {version}, and this automl reads formats 1 to "
            f"{FORMAT_VERSION}."
        )
    try:
        model = _assemble(state)
        _check_trees(model)
    except (LookupError, TypeError, ValueError) as error:
        raise automl.InputError(f"The saved tree model is damaged: {error}.") from None
    return model


def _array(state: automl.ModelState, name: str, prefix: str = "") -> np.ndarray:
    array, (dtype, shape) = state.arrays[prefix + name], _ARRAYS[name]
    fits = zip(shape, array.shape[1:], strict=False)
    _require(array.ndim == len(shape) + 1 and all(a in (None, b) for a, b in fits), name)
    return np.ascontiguousarray(array.astype(dtype, casting="equiv", copy=False))


def _read_mapper(state: automl.ModelState, derived: DerivedColumns, prefix: str = "") -> BinMapper:
    features = _array(state, "features", prefix).reshape(-1).view(Feature.dtype)
    mapper = BinMapper(features, _array(state, "lookup", prefix))
    _check_features(mapper, derived)
    return mapper


def _assemble(state: automl.ModelState) -> TreeModel:
    arrays, values = state.arrays, state.values
    derived = DerivedColumns.restore(int(values["n_columns"]), arrays)
    mapper = _read_mapper(state, derived)
    has_encoder = any(name.startswith(ENCODER_PREFIX) for name in arrays)
    if has_encoder:
        mapper = _read_mapper(state, derived, ENCODER_PREFIX).followed_by(mapper)
    is_first_format = values["version"] == 1
    if "splits" not in arrays:
        unpacked = unpack_splits(arrays, _array(state, "sizes")[:, 0])
        state = automl.ModelState({**arrays, **unpacked}, values)
    parts = {name: _array(state, name) for name in ("sizes", "splits", "gains", "sets", "values")}
    return TreeModel(
        mapper,
        Trees(**parts, covers=np.empty(0, np.uint8) if is_first_format else arrays["covers"]),
        _array(state, "starting_scores"),
        int(values["link"]),
        int(values["n_columns"]),
        float(values["offset"]),
        float(values["scale"]),
        arrays.get("says"),
        {n.removeprefix(_HISTORY): a for n, a in arrays.items() if n.startswith(_HISTORY)},
        dict(values["settled"]),
        has_all_edges=has_encoder or is_first_format,
        derived=derived,
    )


def _require(condition: object, name: str) -> None:
    if not np.all(condition):  # type: ignore[call-overload]
        raise ValueError(f"its {name} do not fit the rest")


def _within(values: np.ndarray, stop: np.ndarray | int) -> np.ndarray:
    return (values >= 0) & (values < stop)


def _check_features(mapper: BinMapper, derived: DerivedColumns) -> None:
    features = mapper.features
    start, size = features["start"].astype(np.int64), features["size"]
    for source in (features["source"], features["other"]):
        _require(_within(source, derived.n_columns), "features")
    is_plain = (features["first_rank"] == NUMERIC) & (features["operation"] == UNCROSSED)
    _require(features["source"][is_plain] < derived.n_inputs, "features")
    _require(_within(features["factor"], len(mapper.lookup)), "features")
    _require((start >= 0) & (size > 0) & (start + size <= len(mapper.lookup)), "features")
    edges = size[features["first_rank"] == NUMERIC]
    _require((edges % LANES == 0) & (edges <= MAX_BINS + 1), "edges")


def _check_trees(model: TreeModel) -> None:
    trees, n_outputs = model.trees, len(model.initial_scores)
    n_splits, n_sets, outputs = trees.sizes.T
    _require(_within(trees.sizes[:, :2], len(trees.splits) + 1), "sizes")
    _require(n_splits.sum() == len(trees.splits) == len(trees.gains), "splits")
    _require(n_sets.sum() == len(trees.sets), "sets")
    _require(len(trees.values) == len(trees.splits) + len(trees), "leaves")
    covers = trees.covers
    _require(covers.dtype.kind == "u" and covers.shape in ((0,), (len(trees.values),)), "covers")
    _require(_within(outputs, n_outputs - trees.values.shape[1] + 1), "outputs")
    _require(n_outputs > 0 and model.link in LINK_NAMES, "outputs")
    if model.tree_weights is not None:
        _require(model.link == IDENTITY and model.tree_weights.shape == (n_outputs,), "says")
        _require(np.isfinite(model.tree_weights) & (model.tree_weights > 0), "says")
    else:
        _require(not model.is_regression or n_outputs == 1, "outputs")

    feature, test, leaf, left, right = trees.splits.T
    number = split_numbers(n_splits)
    _require(_within(feature, len(model.mapper.features)) & _within(leaf, number + 1), "splits")
    _require(_within(test, IN_SET + np.repeat(n_sets, n_splits)), "splits")
    for below in (left, right):
        _require(
            (below == 0) | ((below > number) & (below < np.repeat(n_splits, n_splits))), "splits"
        )
