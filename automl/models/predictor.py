"""Applies fitted models to new rows, through the schema that they were fitted with."""

from __future__ import annotations

import os
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from automl._utils.machine import cpu_budget
from automl._utils.text import count_phrases
from automl.contract.model import Model
from automl.contract.table import Table
from automl.errors import InputError, unknown_name
from automl.models.drift import DriftMonitor, TrainingSummary
from automl.models.graph import ModelGraph, OwnClasses, Reader
from automl.models.intervals import IntervalModel
from automl.plugin_files import PluginFile
from automl.registry import load_registry

if TYPE_CHECKING:
    import pandas as pd

    from automl.models.evaluation import Candidate, Evaluation
    from automl.models.explanation import Explainer
    from automl.tables.options import TableOptions
    from automl.tables.schema import Schema
    from automl.tables.target import Target

NO_INTERVALS = (
    "This model has no prediction intervals. Models saved before automl 0.3.0 have none: fit it "
    "again. Nor has an --estimator, a Regressor without intervals=True, or a model of a few rows."
)


class Predictor:
    """The saved models of one run, as `automl.load` returns them.

    Parameters
    ----------
    schema : Schema
        How raw columns become features.
    target : Target
        The target's name, task and classes.
    graphs : mapping of str to ModelGraph
        The model of each algorithm.
    read : callable
        Gives the content of a file that a graph names.
    winner : str
        The algorithm that predicts unless another is named.
    notes : sequence of str
        What the user should know, such as that the model is older than the last run in its folder.
    plugins, trust, n_jobs
        As for `automl.load`.
    frame_schemas : mapping of str to Schema, optional
        For each estimator that takes the original columns, what it has in place of `schema`.
    summary : TrainingSummary, optional
        What the models remember of their training.
    models : mapping of str to Model, optional
        Those of `graphs` that are in memory already, and need not be read.
    """

    def __init__(
        self,
        schema: Schema,
        target: Target,
        graphs: Mapping[str, ModelGraph],
        read: Reader,
        winner: str,
        *,
        notes: Sequence[str] = (),
        plugins: tuple[PluginFile, ...] = (),
        trust: bool = False,
        n_jobs: int | None = None,
        frame_schemas: Mapping[str, Schema] | None = None,
        summary: TrainingSummary | None = None,
        models: Mapping[str, Model] | None = None,
    ) -> None:
        self.summary = summary or TrainingSummary()
        self.schema, self.target, self.graphs, self.winner = schema, target, graphs, winner
        self._read, self._frame_schemas = read, frame_schemas or {}
        self.plugins, self.trust, self.n_jobs = plugins, trust, n_jobs
        self.notes = tuple(notes)
        self._models = dict(models or {})

    @property
    def algorithms(self) -> list[str]:
        """The names of the algorithms that have a model here."""
        return list(self.graphs)

    @property
    def classes_(self) -> np.ndarray:
        """The classes in the order of `predict_proba`'s columns. scikit-learn gets both sorted."""
        if self.target.task == "regression":
            raise AttributeError("A regression model has no classes_.")
        classes = self.target.decode(np.arange(len(self.target.classes)))
        return np.sort(classes) if _is_asked_by_sklearn() else classes

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The columns that the default model needs, if they have names."""
        if not (schema := self.schema_for()).named:
            raise AttributeError("The model was fitted on columns without names.")
        return np.array(schema.inputs, object)

    @property
    def n_features_in_(self) -> int:
        """The number of columns that the default model needs."""
        return len(self.schema_for().inputs)

    @cached_property
    def feature_importances_(self) -> np.ndarray:
        """Each input's share of the default model's contributions, on rows like training's."""
        return self._explainer(None).importances(cpu_budget(self.n_jobs))

    @property
    def positive_class_(self) -> Any:
        """Of two classes, the one that the search took as positive; otherwise None."""
        if self.target.task != "binary":
            return None
        return self.target.classes[(self.graphs[self.winner].class_order or [0, 1]).index(1)]

    @property
    def threshold_(self) -> float | None:
        """Of two classes, the probability of `positive_class_` from which `predict` chooses it.

        None for an ``--estimator``, whose own ``predict`` chooses.
        """
        if self.target.task != "binary" or self.winner in self._frame_schemas:
            return None
        threshold = self.graphs[self.winner].rule.threshold
        return 0.5 if threshold is None else threshold

    def predict(
        self, X: Any, algorithm: str | None = None, *, counts: Counter[str] | None = None
    ) -> np.ndarray:
        """Predict a value, or a class, for each row. Classes follow the model's decision rule.

        Parameters
        ----------
        X : DataFrame, array, dict, list of dicts, or path
            New rows. Columns are found by name, and a file is read a batch at a time.
        algorithm : str, optional
            One of `algorithms`. Without it, `winner`.
        counts : collections.Counter, optional
            Gains the numbers of unseen levels and missing values. Without it, unseen levels raise
            a warning, and so does each of `notes`.

        Returns
        -------
        ndarray of shape (rows,)
        """
        if self.target.classes and (own := OwnClasses.of(self.model(algorithm))):
            return self.target.decode(self._outputs(X, algorithm, counts, own))
        outputs = self._outputs(X, algorithm, counts)
        return outputs if outputs.ndim == 1 else self.target.decode(self.decide(outputs, algorithm))

    def predict_proba(
        self, X: Any, algorithm: str | None = None, *, counts: Counter[str] | None = None
    ) -> np.ndarray:
        """Predict the probability of each class.

        Parameters
        ----------
        X : DataFrame, array, dict, list of dicts, or path
            New rows. Columns are found by name, and a file is read a batch at a time.
        algorithm : str, optional
            One of `algorithms`. Without it, `winner`.
        counts : collections.Counter, optional
            Gains the numbers of unseen levels and missing values. Without it, unseen levels raise
            a warning, and so does each of `notes`.

        Returns
        -------
        ndarray of shape (rows, classes)
            The columns are in the order of `classes_`.
        """
        if self.target.task == "regression":
            raise InputError("A regression model gives no probabilities. Use predict.")
        probabilities = self._outputs(X, algorithm, counts)
        if _is_asked_by_sklearn():
            return probabilities[:, self.target.decode(np.arange(probabilities.shape[1])).argsort()]
        return probabilities

    def explain(self, X: Any, algorithm: str | None = None, *, label: Any = None) -> pd.DataFrame:
        """Give each input column's contribution to each row's prediction.

        Parameters
        ----------
        X : DataFrame, array, dict, list of dicts, or path
            New rows. Columns are found by name, and a file is read a batch at a time.
        algorithm : str, optional
            One of `algorithms`. Without it, `winner`.
        label : class label, optional
            The class whose probability is explained. By default it is the positive one of two
            classes, and of more, each row's predicted class.

        Returns
        -------
        DataFrame of float64, shape (rows, inputs + 1)
            A column for each input column, and ``base_value``. Each row adds up to its prediction
            or probability. An input that is itself called so becomes ``base_value (input)``.
        """
        import pandas as pd

        from automl.models.explanation import column_names, joined

        X, schema = with_names(X), self.schema_for(algorithm)
        counts: Counter[str] = Counter()
        chunks, shape = self._contributions(X, algorithm, label, counts), getattr(X, "shape", ())
        values = joined(chunks, shape[0] if shape else 0, schema.width or len(schema.inputs))
        names = column_names(schema.inputs)
        for text in (*self.notes, *unseen_notes(counts)):
            warnings.warn(text, stacklevel=2)
        return pd.DataFrame(values, X.index if hasattr(X, "iloc") else None, names, copy=False)

    def _contributions(
        self, X: Any, algorithm: str | None, label: Any, counts: Counter[str]
    ) -> Iterator[np.ndarray]:
        """The values of `explain`, a bounded number of rows at a time."""
        graph, classes = self._graph(algorithm), self.target.classes
        number = int(self.target.task == "binary") if len(classes) < 3 else None
        if label is not None:
            if not classes:
                raise InputError("A regression model has no classes, so explain takes no label.")
            if label not in classes:
                raise unknown_name("class", label, classes)
            number = (graph.class_order or range(len(classes)))[classes.index(label)]

        def choose(outputs: np.ndarray) -> np.ndarray:
            return graph.rule.decide(outputs) if number is None else np.full(len(outputs), number)

        explainer, threads = self._explainer(algorithm), cpu_budget(self.n_jobs)
        for table in _tables(self.schema_for(algorithm), X, counts):
            yield from explainer.explain(table, choose, len(classes) or 1, threads)

    def _explainer(self, algorithm: str | None) -> Explainer:
        from automl.models.explanation import Explainer, reference_frame

        model, schema = self.model(algorithm), self.schema_for(algorithm)
        if schema is self.schema:
            is_ensemble = len({member.algorithm for member in self._graph(algorithm).members}) > 1
            return Explainer(model, schema, self.summary.profile, is_ensemble=is_ensemble)
        reference = reference_frame(schema, self.schema, self.summary.profile)
        return Explainer(model, schema, None, reference)

    def evaluate(
        self,
        X: Any,
        y: Any = None,
        *,
        by: str | Sequence[str] = (),
        against: Sequence[Any] = (),
        algorithm: str | None = None,
        options: TableOptions | None = None,
    ) -> Evaluation:
        """Score the model on labelled rows, beside the baseline, and find columns that drifted.

        Parameters
        ----------
        X : DataFrame, array or path
            Labelled rows. A file is read a batch at a time.
        y : array of shape (rows,) or str, optional
            The labels, or the name of their column. By default, the training target's column.
        by : str or sequence of str
            Columns to score by segment: by label, by month, or by a number's quintiles.
        against : sequence of models
            Other loaded models or fitted estimators, to compare with this one row by row.
        algorithm : str, optional
            One of `algorithms`. Without it, `winner`.
        options : TableOptions, optional
            How to read a file, where that is not to be detected.

        Returns
        -------
        Evaluation
            A dict, whose ``metrics`` has the score of each of the task's metrics.
        """
        from automl.models.evaluation import evaluate
        from automl.tables.options import TableOptions

        others = against if isinstance(against, Sequence) else [against]
        rivals = [(m if isinstance(m, Predictor) else m._as_predictor()) for m in others]
        candidates = [self._candidate(algorithm), *(rival._candidate(None) for rival in rivals)]
        columns = [by] if isinstance(by, str) else list(by)
        return evaluate(candidates, with_names(X), y, columns, options or TableOptions())

    def to_onnx(self, path: str | os.PathLike[str], algorithm: str | None = None) -> bool:
        """Write the model, with its preprocessing and decision rule, as one ONNX file.

        If onnxruntime is installed, the file is first checked there against this model.

        Parameters
        ----------
        path : str or path
        algorithm : str, optional
            One of `algorithms`. Without it, `winner`.

        Returns
        -------
        bool
            Whether the file was checked.
        """
        return self._export(path, algorithm, self.target.classes)

    def _export(self, path: Any, algorithm: str | None, classes: Sequence[Any]) -> bool:
        from automl.models.onnx_export import export_onnx

        if (name := algorithm or self.winner) in self._frame_schemas:
            raise InputError(
                f"ONNX cannot hold {name}, which is an --estimator. Convert it with its own "
                "library's tools, or export another --algorithm."
            )
        graph, model = self._graph(algorithm), self.model(algorithm)
        members = zip(graph.members, getattr(model, "models", [model]), strict=True)
        lacking = {m.algorithm for m, each in members if type(each).to_onnx is Model.to_onnx}
        if lacking:
            others = [
                name
                for name, other in self.graphs.items()
                if lacking.isdisjoint(member.algorithm for member in other.members)
            ]
            instead = f"Export another model with --algorithm ({', '.join(others)}), fit" * bool(
                others
            )
            raise InputError(
                f"ONNX cannot hold {', '.join(sorted(lacking))}. {instead or 'Fit'} again without "
                "it, or give its Model a to_onnx method."
            )
        return export_onnx(self._candidate(algorithm), classes, path)

    def _candidate(self, algorithm: str | None) -> Candidate:
        from automl.models.evaluation import Candidate

        name, graph = algorithm or self.winner, self._graph(algorithm)
        summary, schema = self.summary, self.schema_for(name)
        if not summary.baseline and "baseline" in self.graphs:  # as releases before 0.3.0 saved it
            constant = self.model("baseline").predict(Table.from_array(np.zeros((1, 1))), 1)
            summary = summary._replace(baseline=constant.ravel().tolist())
        return Candidate(
            name,
            self.model(name),
            graph.rule,
            graph.class_order,
            schema,
            self.target,
            summary if schema is self.schema else summary._replace(profile=None),
            load_registry(self.plugins),
            cpu_budget(self.n_jobs),
            self.notes,
        )

    def drift_monitor(self, algorithm: str | None = None) -> DriftMonitor | None:
        """Start comparing new rows with training, if one algorithm's model has a profile of that.

        Parameters
        ----------
        algorithm : str, optional
            One of `algorithms`. Without it, `winner`.
        """
        has_profile = self.schema_for(algorithm) is self.schema
        profile = self.summary.profile if has_profile else None
        return DriftMonitor(profile, self.schema) if profile else None

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give the accuracy, or for regression R², as scikit-learn's estimators do.

        Parameters
        ----------
        X : DataFrame or array
        y : array of shape (rows,)
        sample_weight : array of shape (rows,), optional
        """
        from sklearn.metrics import accuracy_score, r2_score

        measure = accuracy_score if self.target.classes else r2_score
        return float(measure(y, self.predict(X), sample_weight=sample_weight))

    def fit(self, X: Any, y: Any = None) -> NoReturn:
        """Refuse to fit. scikit-learn's inspection tools need this method to exist.

        Parameters
        ----------
        X, y
            Not used.
        """
        raise InputError("A loaded model is not fitted again. Use automl.fit(rows, like=folder).")

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

        inputs = InputTags(allow_nan=True, string=True)
        tags = Tags("regressor", TargetTags(required=True), None, None, RegressorTags())
        if self.target.classes:
            tags = Tags("classifier", TargetTags(required=True), None, ClassifierTags())
        return replace(tags, input_tags=inputs)

    def predict_interval(
        self,
        X: Any,
        level: float = 0.9,
        algorithm: str | None = None,
        *,
        counts: Counter[str] | None = None,
        with_prediction: bool = False,
    ) -> np.ndarray:
        """Predict bounds between which a regression's target lies with a given probability.

        Parameters
        ----------
        X : DataFrame, array, dict, list of dicts, or path
            New rows. Columns are found by name, and a file is read a batch at a time.
        level : float, default 0.9
            The share of new rows that the intervals should cover, between 0 and 1.
        algorithm : str, optional
            One of `algorithms`. Without it, `winner`.
        counts : collections.Counter, optional
            As for `predict`.
        with_prediction : bool, default False
            Whether to put what `predict` gives in a first column, at no further cost.

        Returns
        -------
        ndarray of shape (rows, 2), or (rows, 3) with the prediction
            The lower and the upper bound.
        """
        outputs = self._outputs(X, algorithm, counts, self._interval_model(algorithm, level))
        return outputs if with_prediction else outputs[:, 1:]

    def _interval_model(self, algorithm: str | None, level: float) -> Model:
        if self.target.task != "regression":
            raise InputError("Intervals are for regression. For classes, use the probabilities.")
        if (intervals := self._graph(algorithm).intervals) is None:
            raise InputError(NO_INTERVALS)
        return IntervalModel(self.model(algorithm), intervals, level)

    def model(self, algorithm: str | None = None) -> Model:
        """Restore one algorithm's model, which takes a typed `Table` and not raw rows.

        Parameters
        ----------
        algorithm : str, optional
            One of `algorithms`. Without it, `winner`.
        """
        name = self.winner if algorithm is None else algorithm
        if name not in self._models:
            graph, algorithms = self._graph(name), load_registry(self.plugins).algorithms
            self._models[name] = graph.load(self._read, algorithms, trust=self.trust)
        return self._models[name]

    def schema_for(self, algorithm: str | None = None) -> Schema:
        """Give the schema that turns raw rows into the table that one algorithm's model takes.

        Parameters
        ----------
        algorithm : str, optional
            One of `algorithms`. Without it, `winner`.

        Returns
        -------
        Schema
        """
        return self._frame_schemas.get(algorithm or self.winner, self.schema)

    def decide(
        self, probabilities: np.ndarray, algorithm: str | None = None, *, X: Any = None
    ) -> np.ndarray:
        """Apply a model's decision rule to what `predict_proba` returned.

        Parameters
        ----------
        probabilities : ndarray of shape (rows, classes)
        algorithm : str, optional
            One of `algorithms`. Without it, `winner`.
        X : DataFrame or array, optional
            The rows that were predicted. Only an ``--estimator`` needs them, for its ``predict``.

        Returns
        -------
        ndarray of int, shape (rows,)
            The position of each row's class in `classes_`.
        """
        graph = self._graph(algorithm)
        if (own := OwnClasses.of(self.model(algorithm))) is None:
            return graph.rule.decide(probabilities, graph.class_order)
        if X is None:
            raise InputError("An estimator chooses its classes from the rows. Use predict.")
        return self._outputs(X, algorithm, Counter(), own)

    def _graph(self, algorithm: str | None) -> ModelGraph:
        if (name := self.winner if algorithm is None else algorithm) not in self.graphs:
            raise unknown_name("saved model", name, self.graphs)
        return self.graphs[name]

    def _outputs(
        self, X: Any, algorithm: str | None, counts: Counter[str] | None, model: Model | None = None
    ) -> np.ndarray:
        found: Counter[str] = Counter() if counts is None else counts
        model, threads = model or self.model(algorithm), cpu_budget(self.n_jobs)
        schema = self.schema_for(algorithm)
        monitor = (
            self.drift_monitor(algorithm) if counts is None else getattr(counts, "drift", None)
        )
        outputs = apply_model(model, schema, self.target, with_names(X), threads, found, monitor)
        if counts is None:
            for text in (*self.notes, *unseen_notes(found), *gross_drift(monitor)):
                warnings.warn(text, stacklevel=3)
        return outputs

    def __getstate__(self) -> dict[str, Any]:
        names = {name for graph in self.graphs.values() for name in graph.files}
        contents = {name: self._read(name) for name in names}
        return vars(self) | {"_read": contents.__getitem__, "_models": {}}

    def __repr__(self) -> str:
        return f"<Predictor of {self.target.name!r} ({self.target.task}) by {self.winner}>"


def _is_asked_by_sklearn() -> bool:
    """Whether the nearest caller outside automl is scikit-learn.

    Its scorers assume sorted classes, and would report 1 - AUC for a run's positive-last order.
    """
    frame: Any = sys._getframe()
    while frame and (package := frame.f_globals.get("__name__", "").partition(".")[0]) == "automl":
        frame = frame.f_back
    return package == "sklearn"


def gross_drift(monitor: DriftMonitor | None) -> list[str]:
    """The warnings of a monitor, if there is one."""
    return monitor.gross_drift() if monitor else []


def unseen_notes(counts: Counter[str]) -> list[str]:
    """A sentence on the cells that a model could not use, if there were any."""
    unseen = count_phrases(counts, "unseen")
    return [f"Treated as missing: {', '.join(unseen)}."] if unseen else []


def apply_model(
    model: Model,
    schema: Schema,
    target: Target,
    X: Any,
    threads: int,
    counts: Counter[str] | None = None,
    monitor: DriftMonitor | None = None,
) -> np.ndarray:
    """`Model.predict` on raw rows. A file is read a batch at a time."""

    def predict(table: Table) -> np.ndarray:
        if monitor:
            monitor.add(table)
        return model.predict(table, threads)

    outputs = [predict(table) for table in _tables(schema, X, counts) if table.n_rows]
    if len(outputs) == 1 and not isinstance(X, str | os.PathLike):
        return outputs[0]
    return np.concatenate([_no_outputs(model, target), *outputs])


def _tables(schema: Schema, X: Any, counts: Counter[str] | None) -> Iterable[Table]:
    if not isinstance(X, str | os.PathLike):
        return [schema.apply(X, counts)]
    from automl.tables.streaming import read_batches

    return schema.apply_batches(read_batches(X, schema), counts)


def with_names(X: Any) -> Any:
    """Other tables with named columns as a DataFrame, lest they be read by position."""
    if hasattr(type(X), "collect_schema") or hasattr(type(X), "to_pandas"):
        from automl.tables.io.opening import as_frame

        frame = as_frame(X)
        return X.to_pandas() if frame is X else frame
    are_records = isinstance(X, list) and X and isinstance(X[0], Mapping)
    if not (are_records or isinstance(X, Mapping)) or hasattr(X, "tocsr"):
        return X
    import pandas as pd

    is_one_row = not are_records and not any(map(np.ndim, X.values()))
    return pd.DataFrame([X] if is_one_row else X)


def _no_outputs(model: Model, target: Target) -> np.ndarray:
    if isinstance(model, OwnClasses):
        return np.empty(0, np.intp)
    width = 3 if isinstance(model, IntervalModel) else len(target.classes)
    return np.empty((0, width) if width else 0)
