"""Divides a model's predictions among its input columns.

Each member explains its own scores, exactly if it can and otherwise by sampling. The contributions
then pass through each nonlinear step of the graph by that step's secant between the base value and
the row's value (DeepLIFT's rescale rule), which keeps their sum.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from automl._utils.machine import available_memory
from automl.contract.model import Explanation, Model
from automl.contract.table import FrameCells, MatrixCells, Table
from automl.errors import InputError
from automl.models.drift import Profile
from automl.models.graph import GraphModel, convert_units
from automl.preprocessing.stage import FeatureStage
from automl.tables.types.fields import InputCounts

if TYPE_CHECKING:
    from automl.tables.schema import Schema

BASE_VALUE = "base_value"
#: All members that are sampled share about this many predictions for each explained row.
_PREDICTIONS_PER_ROW, _MIN_PERMUTATIONS, _MAX_PERMUTATIONS = 512, 4, 32
#: The time that the exact members of an ensemble may take for each row.
_MAX_EXACT_SECONDS = 2e-3
_VALUES_PER_CHUNK, _MAX_CHUNK_ROWS = 2**21, 4_096
_MIN_IMPORTANCE_ROWS, _MAX_IMPORTANCE_ROWS = 16, 256
#: A result is held twice while its chunks are joined.
_BYTES_PER_VALUE = 16
#: Below this relative change, a secant would be mostly rounding error.
_MIN_STEP = 1e-7


class _Features(NamedTuple):
    """The columns that the members of one stage see."""

    #: For each, its group. The features of a group, such as a date's parts, change together.
    groups: np.ndarray
    #: A sparse (inputs, groups) matrix of the share of a group's credit that each input gets.
    shares: Any

    @classmethod
    def of(cls, owners: Sequence[int], stage: FeatureStage | None) -> _Features:
        from scipy.sparse import csr_array

        sources = stage.sources if stage else [(column,) for column in range(len(owners))]
        numbers: dict[frozenset[int], int] = {}
        keys = (frozenset(owners[column] for column in columns) for columns in sources)
        groups = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
        entries = [(1 / len(key), owner, n) for key, n in numbers.items() for owner in key]
        shares, *places = zip(*entries, strict=True)
        return cls(groups, csr_array((shares, places), (max(owners) + 1, len(numbers))))


class Explainer:
    """Explains the predictions of one model. A row's result does not depend on the other rows.

    Parameters
    ----------
    model : Model
    schema : Schema
    profile : Profile or None
        The histograms of the schema's features.
    reference : Table, optional
        Rows to compare with, for an estimator that takes the original columns.
    is_ensemble : bool
        Whether to sample members whose exact method is too slow, such as large forests.
    """

    def __init__(
        self,
        model: Model,
        schema: Schema,
        profile: Profile | None,
        reference: Table | None = None,
        *,
        is_ensemble: bool = False,
    ) -> None:
        graph = model if isinstance(model, GraphModel) else GraphModel([model], [1.0])
        self._graph, self._schema = replace(graph, class_order=()), schema
        self._profile, self._frame_reference = profile, reference
        self._stages = graph.stages or [None] * len(graph.models)
        positions = {name: position for position, name in enumerate(schema.inputs)}
        owners = [positions[name] for name in (schema.inputs if reference else schema.sources)]
        self._features = {stage: _Features.of(owners, stage) for stage in set(self._stages)}
        affordable = _PREDICTIONS_PER_ROW // len(positions)
        self._n_permutations = min(max(affordable, _MIN_PERMUTATIONS), _MAX_PERMUTATIONS)
        self._too_slow = _too_slow(graph) if is_ensemble else set()

    def explain(
        self, table: Table, choose: Callable[[np.ndarray], np.ndarray], n_outputs: int, threads: int
    ) -> Iterator[np.ndarray]:
        """Yield chunks of shape (rows, inputs + 1): the contributions, and then the base value.

        `choose` takes (rows, outputs) predictions, and gives the output to explain in each row.
        """
        rows = _VALUES_PER_CHUNK // (table.n_columns * n_outputs)
        for chunk in table.chunks(min(max(rows, 1), _MAX_CHUNK_ROWS)):
            tables = {stage: stage.apply(chunk) if stage else chunk for stage in self._features}
            contributions, base, _ = self._explain(tables, threads)
            predictions = self._graph.predict(chunk, threads).reshape(chunk.n_rows, -1)
            each, chosen = np.arange(chunk.n_rows), choose(predictions)
            yield _reconciled(
                contributions[each, :, chosen], base[chosen], predictions[each, chosen]
            )

    def importances(self, threads: int) -> np.ndarray:
        """Each input's share of the mean absolute contribution, on rows drawn like training's."""
        affordable = _VALUES_PER_CHUNK // len(self._schema.inputs) ** 2
        n_rows = min(max(affordable, _MIN_IMPORTANCE_ROWS), _MAX_IMPORTANCE_ROWS)
        tables = {stage: self._draw(stage, n_rows, seed=1) for stage in self._features}
        contributions = self._explain(tables, threads).contributions
        sizes = np.abs(contributions - contributions.mean(axis=0)).sum(axis=(0, 2))
        return sizes / (sizes.sum() or 1.0)

    def _explain(self, tables: Mapping[FeatureStage | None, Table], threads: int) -> Explanation:
        graph, total = self._graph, sum(self._graph.weights)
        transforms = graph.member_transforms or [None] * len(graph.models)
        contributions: Any = 0.0
        base: Any = 0.0
        n_sampled = 0
        members = zip(graph.models, graph.weights, self._stages, transforms, strict=True)
        for index, (model, weight, stage, own) in enumerate(members):
            table, (groups, shares) = tables[stage], self._features[stage]
            found = None if index in self._too_slow else model.explain(table, threads)
            if found is None:
                # Members take turns at the permutations, so an ensemble costs about one model.
                count = max(round(self._n_permutations * weight / total), 1)
                turns, n_sampled = np.arange(n_sampled, n_sampled + count), n_sampled + count
                reference = self._reference(stage, table, turns)
                found = sample_shapley(model, table, reference, groups, turns, threads)
            else:
                shares = shares[:, groups]
            found = through_link(found._replace(contributions=_credit(found.contributions, shares)))
            if own and own != graph.transform:
                found = rescale(found, partial(convert_units, source=own, to=graph.transform))
            contributions += found.contributions * (weight / total)
            base += found.base * (weight / total)
        mean = Explanation(contributions, base)
        if len(base) == 1:
            return rescale(mean, graph.transform.invert)
        if graph.temperature == 1:
            return mean
        return _normalized(rescale(mean, lambda p: np.maximum(p, 0) ** (1 / graph.temperature)))

    def _reference(self, stage: FeatureStage | None, table: Table, turns: np.ndarray) -> Table:
        if table.is_sparse:  # so that only a row's own entries need to be changed
            return Table.from_array(np.zeros((len(turns), table.n_columns)), table.columns)
        rows = self._references[stage]
        return rows.take(turns % rows.n_rows)

    @cached_property
    def _references(self) -> dict[FeatureStage | None, Table]:
        return {stage: self._draw(stage, self._n_permutations, seed=0) for stage in self._features}

    def _draw(self, stage: FeatureStage | None, n_rows: int, seed: int) -> Table:
        """Made-up rows: from the profile, or else from what the members remember, or missing."""
        if self._frame_reference:
            return self._frame_reference
        columns = stage.columns(self._schema.columns) if stage else self._schema.columns
        uniform = latin_hypercube(n_rows, len(columns), seed)
        values = np.full(uniform.shape, np.nan)
        if self._profile:
            for place, source in enumerate(stage.kept if stage else range(len(columns))):
                values[:, place] = self._profile.columns[source].sample(uniform[:, place])
        is_unknown = np.isnan(values).all(axis=0)
        for place in np.flatnonzero(is_unknown).tolist():
            if levels := columns[place].levels:
                values[:, place], is_unknown[place] = uniform[:, place] * len(levels) // 1, False
        for model, own in zip(self._graph.models, self._stages, strict=True):
            if own is stage and is_unknown.any() and (drawn := model.draw(uniform)) is not None:
                values[:, is_unknown] = drawn[:, is_unknown]
                is_unknown = np.isnan(values).all(axis=0)
        return Table.from_array(values, columns)


def _too_slow(graph: GraphModel) -> set[int]:
    """The members that are left when time goes first to those with most weight for their cost."""
    seconds = np.array([model.explain_seconds() for model in graph.models])
    order = np.argsort(seconds / graph.weights, kind="stable")
    return set(order[seconds[order].cumsum() > _MAX_EXACT_SECONDS].tolist())


def latin_hypercube(n_rows: int, n_columns: int, seed: int) -> np.ndarray:
    """Evenly spaced values between 0 and 1, in another order in each column."""
    evenly = np.tile((np.arange(n_rows) + 0.5) / n_rows, (n_columns, 1))
    return np.random.default_rng(seed).permuted(evenly, axis=1).T


def reference_frame(own: Schema, schema: Schema, profile: Profile | None) -> Table:
    """Made-up rows for an estimator whose schema is `own`, from the profile of the run's `schema`.

    An estimator may refuse missing values, so a column with no profile is 0, "" or 1970-01-01.
    """
    import pandas as pd

    uniform = latin_hypercube(_MAX_PERMUTATIONS, len(own.inputs), seed=0)
    raw = pd.DataFrame(None, range(len(uniform)), list(own.inputs), object)
    for name, draws in zip(own.inputs, uniform.T, strict=True):
        if not (profile and name in schema.sources):
            continue
        feature = schema.sources.index(name)
        histogram, column = profile.columns[feature], schema.columns[feature]
        if histogram.edges:
            values = histogram.draw(draws)
            raw[name] = np.take(column.levels, values.astype(np.intp)) if column.levels else values
        elif histogram.span and column.name == f"{name} (days)":
            raw[name] = pd.to_datetime(np.interp(draws, [0, 1], histogram.span) // 1, unit="D")
    table = own.apply(raw, InputCounts())
    assert isinstance(table.cells, FrameCells)
    frame = table.cells.frame
    for name, cells in frame.loc[:, frame.isna().all()].items():
        if isinstance(cells.dtype, pd.CategoricalDtype):
            fillers = cells.cat.categories
        elif cells.dtype.kind == "M":
            fillers = [pd.Timestamp(0, tz=cells.dt.tz)]
        else:
            fillers = {"f": [0], "m": [pd.Timedelta(0)], "O": [""]}.get(cells.dtype.kind, [])
        frame[name] = cells.fillna(fillers[0]) if len(fillers) else cells
    return table


def sample_shapley(
    model: Model,
    table: Table,
    reference: Table,
    groups: np.ndarray,
    turns: np.ndarray,
    threads: int,
) -> Explanation:
    """Estimate Shapley values by permutation sampling.

    Each reference row is turned into the explained row one group of features at a time, and each
    group is credited with the change in the prediction. `turns` numbers the permutations, and an
    odd one is the reverse of the one before it.
    """
    starts = model.predict(reference, threads).reshape(len(turns), -1).astype(np.float64)
    n_groups, n_outputs = groups.max() + 1, starts.shape[1]
    contributions = np.zeros((table.n_rows, n_groups, n_outputs))
    step = max(_VALUES_PER_CHUNK // table.n_columns, 1)
    for index, (turn, start) in enumerate(zip(turns.tolist(), starts, strict=True)):
        order = np.random.default_rng(turn // 2).permutation(n_groups)[:: -1 if turn % 2 else 1]
        ranks = order.argsort()[groups]
        differs, mix = _mixer(table, reference.take(slice(index, index + 1)))
        is_step = np.zeros((table.n_rows, n_groups), bool)
        rows, features = np.nonzero(differs)
        is_step[rows, ranks[features]] = True
        rows, steps = np.nonzero(is_step)
        after = np.empty((len(rows), n_outputs))
        for first in range(0, len(rows), step):
            part = slice(first, first + step)
            mixed = mix(rows[part], ranks <= steps[part, None])
            after[part] = model.predict(mixed, threads).reshape(-1, n_outputs)
        before = np.roll(after, 1, axis=0)
        before[np.diff(rows, prepend=-1) > 0] = start
        contributions[rows, order[steps]] += after - before
    return Explanation(contributions / len(turns), starts.mean(axis=0))


def _mixer(
    table: Table, other: Table
) -> tuple[np.ndarray, Callable[[np.ndarray, np.ndarray], Table]]:
    """Where a table differs from one other row, and a function that mixes the two.

    The function takes row numbers, and a (rows, columns) mask of the cells that keep their value.
    """
    if not (isinstance(table.cells, FrameCells) and isinstance(other.cells, FrameCells)):
        own, theirs = table.dense(), other.dense()
        differs = (own != theirs) & ~(np.isnan(own) & np.isnan(theirs))
        return differs, lambda rows, is_own: Table(
            table.columns, MatrixCells(np.where(is_own, own[rows], theirs))
        )
    import pandas as pd

    both = pd.concat([table.cells.frame, other.cells.frame], ignore_index=True)

    def mix(rows: np.ndarray, is_own: np.ndarray) -> Table:
        picks = np.where(is_own, rows[:, None], table.n_rows).T
        pairs = zip(both.items(), picks, strict=True)
        mixed = {name: cells.take(at).reset_index(drop=True) for (name, cells), at in pairs}
        return Table(table.columns, FrameCells(pd.DataFrame(mixed)))

    return np.ones((table.n_rows, table.n_columns), bool), mix


def _credit(contributions: np.ndarray, shares: Any) -> np.ndarray:
    """From (rows, features, outputs) to (rows, inputs, outputs)."""
    n_rows, n_features, n_outputs = contributions.shape
    by_input = shares @ contributions.swapaxes(0, 1).reshape(n_features, -1)
    return by_input.reshape(-1, n_rows, n_outputs).swapaxes(0, 1)


def rescale(found: Explanation, function: Callable[[np.ndarray], np.ndarray]) -> Explanation:
    """Pass an explanation through a function of each output, by its secant."""
    contributions, base, _ = found
    change = contributions.sum(axis=1)
    least = _MIN_STEP * (np.abs(base) + np.abs(contributions).sum(axis=1)) + np.finfo(float).tiny
    change = np.where(np.abs(change) < least, np.copysign(least, change), change)
    slopes = (function(base + change) - function(base)) / change
    return Explanation(contributions * slopes[:, None], function(base))


def through_link(found: Explanation) -> Explanation:
    """Convert an explanation of scores to one of predictions."""
    links: dict[str, Callable[[Explanation], Explanation]] = {
        "identity": lambda found: found,
        "log": lambda found: rescale(found, np.exp),
        "softmax": _softmax,
        "normalize": _normalized,
    }
    if found.link not in links:
        raise InputError(f"A model explained its scores with the unknown link {found.link!r}.")
    return links[found.link](found)


def _normalized(found: Explanation) -> Explanation:
    """p = q / Q, so the change in q is mean(p) times that in Q, plus mean(Q) times that in p."""
    contributions, base, _ = found
    scores = base + contributions.sum(axis=1, keepdims=True)
    totals = scores.sum(axis=2, keepdims=True)
    mean_shares, mean_totals = (scores / totals + base / base.sum()) / 2, (totals + base.sum()) / 2
    own = contributions - mean_shares * contributions.sum(axis=2, keepdims=True)
    return Explanation(own / mean_totals, base / base.sum())


def _softmax(found: Explanation) -> Explanation:
    """Rescale through 1 / p_k = sum over c of exp(s_c - s_k), which no shift of the scores alters.

    With b for the base probabilities, the change in p_k is the sum over c of the change in
    s_k - s_c, times the logarithmic mean of p_k b_c and p_c b_k.
    """
    contributions, base, _ = found
    scores = base + contributions.sum(axis=1)
    logs, base_logs = (s - np.logaddexp.reduce(s, axis=-1, keepdims=True) for s in (scores, base))
    result, step = np.empty(contributions.shape), max(_VALUES_PER_CHUNK // len(base) ** 2, 1)
    for first in range(0, len(logs), step):
        rows = slice(first, first + step)
        pairs = logs[rows, :, None] + base_logs
        gaps = np.maximum(np.abs(pairs - pairs.swapaxes(1, 2)), 1e-300)
        means = np.exp(np.maximum(pairs, pairs.swapaxes(1, 2))) * (-np.expm1(-gaps) / gaps)
        own = contributions[rows]
        result[rows] = own * means.sum(axis=1)[:, None] - own @ means
    return Explanation(result, np.exp(base_logs))


def _reconciled(contributions: np.ndarray, base: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Append the base value, and spread the rounding of float32 models by the terms' sizes."""
    terms = np.column_stack([contributions, base])
    sizes = np.abs(contributions)
    sizes = np.column_stack([sizes, ~sizes.any(axis=1)])
    return terms + sizes * ((predictions - terms.sum(axis=1)) / sizes.sum(axis=1))[:, None]


def joined(chunks: Iterable[np.ndarray], n_rows: int, n_inputs: int) -> np.ndarray:
    """The chunks as one array, which is dense even for sparse rows, if it fits in memory.

    It is refused before any work if `n_rows` are too many. A file's rows are counted as they come.
    """
    free, row_bytes = available_memory(), _BYTES_PER_VALUE * (n_inputs + 1)
    held, n_held = [], 0
    for chunk in chain([np.empty((0, n_inputs + 1))], chunks):
        held.append(chunk)
        n_held += len(chunk)
        if (count := max(n_rows, n_held)) * row_bytes > free:
            raise InputError(
                f"Explaining {count:,} rows of {n_inputs:,} columns gives a number for every cell, "
                f"which needs {count * row_bytes / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free. "
                f"Explain at most {free // row_bytes:,} rows at a time."
            )
    return np.concatenate(held)


def column_names(inputs: Iterable[str]) -> list[str]:
    """The columns of an explanation. An input that is called `base_value` gets a suffix."""
    names, renamed = list(inputs), BASE_VALUE
    while renamed in names:
        renamed += " (input)"
    return [*(renamed if name == BASE_VALUE else name for name in names), BASE_VALUE]
