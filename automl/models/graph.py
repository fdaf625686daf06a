"""A model as a graph: encoders, members, their weighted mean, calibration and a decision rule.

    table -> encoder -> member --.
         |          '-> member ---+-> weighted mean -+-> temperature -> decision rule
         '-> encoder -> member --'                   '-> inverse target transform -> intervals

A table with text first passes through the `FeatureStage` of each fold, which its members share.

`ModelGraph` is the stored form, which names files. `GraphModel` is the form that predicts.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from automl._utils.plain import digest, plain
from automl.contract.algorithm import Algorithm, Params
from automl.contract.model import DecidingModel, Encoder, Model, ModelState
from automl.contract.objective import TargetTransform
from automl.contract.onnx_graph import OnnxGraph, Tensor
from automl.contract.table import Table
from automl.errors import InputError
from automl.models.calibration import apply_temperature
from automl.models.decision import MOST_PROBABLE, DecisionRule
from automl.models.intervals import Intervals
from automl.models.serialization import pack_model, pack_state, unpack_model, unpack_state
from automl.preprocessing.stage import FeatureStage

#: Gives the content of a file, by its name.
Reader = Callable[[str], bytes]
_IDENTITY = TargetTransform()
#: The outputs of all shared encoders are held at once, so rows are encoded in chunks.
_VALUES_PER_CHUNK, _MIN_CHUNK_ROWS, _MAX_CHUNK_ROWS = 2**22, 256, 2**17


@plain
class Member(NamedTuple):
    """One fitted model of a graph.

    Attributes
    ----------
    algorithm : str
        The algorithm that restores it.
    weight : float
        Its weight in the mean.
    file, encoder : str
        The names of its own file, and of its encoder's if it has one.
    transform : TargetTransform or None
        The units in which it predicts, if they are not the graph's.
    stage : str
        The name of the file of its `FeatureStage`, if it has one.
    """

    algorithm: str
    weight: float
    file: str
    encoder: str = ""
    transform: TargetTransform | None = None
    stage: str = ""

    @classmethod
    def saved(
        cls,
        algorithm: str,
        model: Model,
        write: Callable[[bytes], str],
        stage: FeatureStage | None = None,
    ) -> Member:
        """Store a model through `write`, which returns the name of the file that it made."""
        own, encoder = pack_model(model)
        stage_file = write(pack_state(stage.state())) if stage else ""
        return cls(algorithm, 1.0, write(own), write(encoder) if encoder else "", stage=stage_file)


@plain
@dataclass(frozen=True)
class ModelGraph:
    """A stored model.

    Attributes
    ----------
    members : sequence of Member
        Usually the models of the inner folds, of one trial or of an ensemble's trials.
    transform : TargetTransform
        The units in which a regression's members are averaged.
    params : mapping
        The chosen setting, for the user to read.
    temperature : float
        Calibrates the mean of probabilities: see `apply_temperature`.
    class_order : sequence of int
        For each column of the output, the members' class number. Empty keeps their order.
    rule : DecisionRule
        Chooses a class from the calibrated probabilities. It uses the members' class numbers.
    intervals : Intervals or None
        Puts bounds around a regression's predictions, in the user's units.
    """

    members: Sequence[Member] = field(repr=False)
    transform: TargetTransform = _IDENTITY
    params: Params = field(default_factory=dict)
    temperature: float = 1.0
    class_order: Sequence[int] = ()
    rule: DecisionRule = MOST_PROBABLE
    intervals: Intervals | None = field(default=None, repr=False)

    @classmethod
    def mean_of(cls, parts: Sequence[tuple[ModelGraph, float]], **fields: Any) -> ModelGraph:
        """Join weighted graphs that have one transform. `fields` are set on the result."""
        members = [m._replace(weight=m.weight * w) for graph, w in parts for m in graph.members]
        return replace(parts[0][0], members=members, **fields)

    @property
    def files(self) -> set[str]:
        """The names of all files that it needs."""
        return {name for m in self.members for name in (m.file, m.encoder, m.stage) if name}

    def load(self, read: Reader, algorithms: Mapping[str, Algorithm], *, trust: bool) -> GraphModel:
        """Restore the members. Only `trust` opens one that is a pickle."""

        @cache
        def encoder_state(name: str) -> ModelState | None:
            return unpack_state(read(name))[0] if name else None

        @cache
        def stage(name: str) -> FeatureStage | None:
            return FeatureStage.restore(unpack_state(read(name))[0]) if name else None

        models, stages = [], []
        for member in self.members:
            name = member.algorithm
            try:
                stages.append(stage(member.stage))
                data, shared = read(member.file), encoder_state(member.encoder)
                models.append(unpack_model(data, shared, algorithms.get(name), trust=trust))
            except InputError as error:
                raise InputError(f"Cannot open the {name!r} model. {error}") from error
        return GraphModel(
            models,
            [member.weight for member in self.members],
            self.transform,
            [member.transform for member in self.members],
            self.temperature,
            self.class_order,
            stages=stages,
        )


@dataclass(frozen=True, eq=False)
class GraphModel(Model):
    """A `ModelGraph` that is ready to predict, in the user's units."""

    models: Sequence[Model]
    weights: Sequence[float]
    transform: TargetTransform = _IDENTITY
    #: For each model, `Member.transform`. Empty if all predict in the graph's units.
    member_transforms: Sequence[TargetTransform | None] = ()
    temperature: float = 1.0
    class_order: Sequence[int] = ()
    #: For each model, the stage that makes its features. Empty if none has any.
    stages: Sequence[FeatureStage | None] = field(default=(), kw_only=True)

    def predict(self, table: Table, threads: int) -> np.ndarray:
        """The members' weighted mean: in the user's units, or as calibrated probabilities."""
        if self._is_one_model:  # predicting a row takes less time than what a mean needs
            mean = np.array(self.models[0].predict(table, threads), np.float64)
        else:
            stage = self.stages[0] if self.stages else None
            width = len(stage.sources) if stage else table.n_columns or 1
            rows = min(max(_VALUES_PER_CHUNK // width, _MIN_CHUNK_ROWS), _MAX_CHUNK_ROWS)
            if table.n_rows > rows and (stage or any(self._shared_encoders)):
                return np.concatenate([self.predict(each, threads) for each in table.chunks(rows)])
            total = sum(self.weights)
            shares = (weight / total for weight in self.weights)
            mean = weighted_sum(zip(self._member_predictions(table, threads), shares, strict=True))
        if mean.ndim == 1:
            return self.transform.invert(mean)
        # Shares that sum to 1 can round to just above it, which scikit-learn's metrics refuse.
        probabilities = apply_temperature(np.minimum(mean, 1, out=mean), self.temperature)
        return probabilities[:, self.class_order] if self.class_order else probabilities

    def to_onnx(self, graph: OnnxGraph, features: Tensor) -> Tensor:
        """Add the nodes that compute `predict` to an ONNX graph, and return their output."""
        transforms, shares = self.member_transforms or [None] * len(self.models), []
        for model, weight, own in zip(self.models, self.weights, transforms, strict=True):
            predictions = model.to_onnx(graph, features)
            if own and own != self.transform:
                predictions = _inverted(predictions, own)
                if self.transform.log:
                    predictions = (predictions.apply("Max", 0) + 1).apply("Log")
                predictions = (predictions - self.transform.offset) / self.transform.scale
            shares.append(predictions * (weight / sum(self.weights)))
        mean = sum(shares[1:], shares[0])
        if self.temperature != 1:
            powers = mean.apply("Pow", 1 / self.temperature)
            mean = powers / powers.sum(True)
        # The transform of probabilities changes nothing.
        return mean.take(self.class_order) if self.class_order else _inverted(mean, self.transform)

    def _member_predictions(self, table: Table, threads: int) -> Iterator[np.ndarray]:
        encoded: dict[Hashable, Any] = {}
        transforms = self.member_transforms or [None] * len(self.models)
        stages = self.stages or [None] * len(self.models)
        tables = {stage: stage.apply(table) if stage else table for stage in set(stages)}
        members = zip(self.models, stages, self._shared_encoders, transforms, strict=True)
        for model, stage, encoder, own in members:
            if encoder is None:
                predictions = model.predict(tables[stage], threads)
            else:
                if (key := (stage, id(encoder))) not in encoded:
                    encoded[key] = encoder.encode(tables[stage], threads)
                predictions = model.predict_encoded(encoded[key], threads)
            yield convert_units(predictions, own or self.transform, self.transform)

    @cached_property
    def _is_one_model(self) -> bool:
        return len(self.models) == 1 and not (any(self.stages) or any(self.member_transforms))

    @cached_property
    def _shared_encoders(self) -> list[Encoder | None]:
        """For each model, the one object that stands for its encoder, if another has it too."""
        encoders = [model.shared_encoder() for model in self.models]
        keys: list[Hashable] = [
            each and (type(each), digest(pack_state(each.state()))) for each in encoders
        ]
        uses, by_key = Counter(keys), dict(zip(keys, encoders, strict=True))
        return [by_key[key] if uses[key] > 1 else None for key in keys]


class OwnClasses(Model):
    """Predicts the classes that a graph's one `DecidingModel` chooses, as columns of the graph."""

    def __init__(self, model: DecidingModel, class_order: Sequence[int]) -> None:
        self._model, self._class_order = model, class_order

    @classmethod
    def of(cls, model: Model) -> OwnClasses | None:
        """None for a model whose classes follow from its probabilities, by a `DecisionRule`."""
        if isinstance(model, GraphModel) and isinstance(model.models[0], DecidingModel):
            return cls(model.models[0], model.class_order)
        return None

    def predict(self, table: Table, threads: int) -> np.ndarray:
        """For each row, the chosen column of the graph's probabilities."""
        chosen = self._model.decide(table)
        return np.argsort(self._class_order)[chosen] if self._class_order else chosen


def _inverted(predictions: Tensor, transform: TargetTransform) -> Tensor:
    """`TargetTransform.invert` in ONNX."""
    values = predictions * transform.scale + transform.offset
    values = values.apply("Exp") - 1 if transform.log else values
    return values if transform.floor is None else values.apply("Max", transform.floor)


def weighted_sum(parts: Iterable[tuple[np.ndarray, float]]) -> np.ndarray:
    """Add up (predictions, weight) pairs in float64, in their order and one at a time."""
    terms = (np.multiply(predictions, weight, dtype=np.float64) for predictions, weight in parts)
    total = next(terms)
    for term in terms:
        total += term
    return total


def convert_units(values: np.ndarray, source: TargetTransform, to: TargetTransform) -> np.ndarray:
    """Express predictions that were made under one target transform under another."""
    if source == to:
        return values
    original = source.invert(values)
    return to.apply(np.maximum(original, 0) if to.log else original)
