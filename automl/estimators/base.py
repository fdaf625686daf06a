"""What the four estimators share: input validation, tags, predicting, pickling and saving."""

from __future__ import annotations

import os
import pickle
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_array, check_random_state, column_or_1d

from automl._utils.machine import cpu_budget
from automl.contract.model import Model
from automl.errors import InputError
from automl.models.decision import MOST_PROBABLE, DecisionRule
from automl.models.drift import DriftMonitor, TrainingSummary
from automl.models.folder import save_models
from automl.models.graph import ModelGraph, Reader
from automl.models.intervals import IntervalModel, Intervals
from automl.models.predictor import NO_INTERVALS, Predictor, apply_model, gross_drift, with_names
from automl.preprocessing.moments import canonical
from automl.preprocessing.scaling import moderate_weights
from automl.tables.names import find_columns
from automl.tables.problem import Problem
from automl.tables.target import Target, encode_target
from automl.tables.types.values import as_array, is_frame

if TYPE_CHECKING:
    import pandas as pd

    from automl.models.evaluation import Evaluation


def is_path(X: Any) -> bool:
    return isinstance(X, str | os.PathLike)


def as_features(X: Any) -> Any:
    """A DataFrame, an array or a sparse matrix, uncopied if it is one already."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        return X
    if is_frame(X) and all(X.shape):
        return X
    if (named := with_names(X)) is not X:
        return as_features(named)
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    if isinstance(X, list | tuple):
        X = as_array(X)
    X = check_array(X, accept_sparse=["csr", "csc"], dtype=None, ensure_all_finite=False)
    return X if isinstance(X, np.ndarray) else canonical(X)


def as_target(y: Any, n_rows: int, *, classify: bool) -> tuple[Target, np.ndarray]:
    """The target's description and encoded values. scikit-learn's checks match these messages."""
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    if isinstance(y, str):
        raise InputError(f"y can name a column, as {y!r} does, only when X is a file's path.")
    name, values = getattr(y, "name", None), as_array(y)
    if values.ndim != 1 or values.dtype.kind == "c":
        values = column_or_1d(values, warn=True)
    _check_length("y", values, n_rows)
    if classify and values.dtype.kind == "f" and (np.floor(values) < values).any():
        raise InputError("Unknown label type: y is continuous. Use a regressor for such a target.")
    task = "classification" if classify else "regression"
    return encode_target(values, name="y" if name is None else str(name), task=task, exact=True)


def as_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    """Validated float64 weights, scaled if they are extreme."""
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, dtype=np.float64)
    weights = np.full(n_rows, weights) if weights.ndim == 0 else np.ascontiguousarray(weights)
    _check_length("sample_weight", weights, n_rows)
    heaviest = float(weights.max())
    if not 0 <= weights.min() <= heaviest < np.inf:
        raise InputError("Each sample_weight must be a finite number, and not negative.")
    if not heaviest:
        raise InputError("Every sample_weight is zero, so there is nothing to learn from.")
    return moderate_weights(weights, heaviest)


def as_groups(groups: Any, n_rows: int) -> np.ndarray | None:
    """An integer code for each row's group."""
    if groups is None:
        return None
    import pandas as pd

    labels = np.asarray(groups)
    _check_length("groups", labels, n_rows)
    codes = pd.factorize(labels)[0]
    if (codes < 0).any():
        raise InputError(f"groups has no value at position {codes.argmin()}.")
    return codes


def as_seed(random_state: Any) -> int:
    """None is 0, so that a fit is repeatable unless it is given a generator."""
    if random_state is None:
        return 0
    if isinstance(random_state, Integral) and 0 <= int(random_state) < 2**32:
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return int(check_random_state(random_state).randint(2**31 - 1))


def _check_length(name: str, values: np.ndarray, n_rows: int) -> None:
    if values.shape != (n_rows,):
        raise InputError(
            f"{name} needs one value for each of {n_rows:,} rows, but has shape {values.shape}."
        )


class Estimator(BaseEstimator, ABC):
    """The base of the four public estimators. A subclass defines `fit`, which calls `_keep`."""

    n_jobs: int | None
    #: The names of all columns that `fit` was given, if its schema ignores some of them.
    _given_names: tuple[str, ...] = ()
    #: The model's class number for each of `classes_`, if the two orders differ.
    _class_order: np.ndarray | None = None
    _intervals: Intervals | None = None

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the columns that `fit` was given, if they had any."""
        if not self._schema.named:
            raise AttributeError("The model was fitted on columns without names.")
        return np.array(self._given_names or self._schema.inputs, dtype=object)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Save the fitted model, for `automl.load` and ``automl predict``.

        Parameters
        ----------
        folder : str or path
            The folder to write it into.
        """
        self._check_fitted()
        target, (graphs, read, winner) = self._target, self._stored_models()
        if self._class_order is not None:
            order = self._class_order.tolist()
            target = replace(target, classes=tuple(target.classes[number] for number in order))
            graphs = {name: replace(graph, class_order=order) for name, graph in graphs.items()}
        save_models(folder, self._schema, target, graphs, read, winner, summary=self._summary())

    def evaluate(
        self, X: Any, y: Any = None, *, by: str | Sequence[str] = (), against: Sequence[Any] = ()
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

        Returns
        -------
        Evaluation
            A dict, whose ``metrics`` has the score of each of the task's metrics.
        """
        predictor = self._as_predictor()
        rows = X if is_path(X) else self._as_fitted(as_features(X))
        return predictor.evaluate(rows, y, by=by, against=against)

    def to_onnx(self, path: str | os.PathLike[str]) -> bool:
        """Write the model, with its preprocessing and decision rule, as one ONNX file.

        If onnxruntime is installed, the file is first checked there against this model.

        Parameters
        ----------
        path : str or path

        Returns
        -------
        bool
            Whether the file was checked.
        """
        predictor, classes = self._as_predictor(), self._target.classes
        order = range(len(classes)) if self._class_order is None else self._class_order
        return predictor._export(path, None, [classes[number] for number in order])

    def explain(self, X: Any, *, label: Any = None) -> pd.DataFrame:
        """Give each input column's contribution to each row's prediction.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (rows, columns), or path
            New rows, or a file of them. Named columns are matched by name.
        label : class label, optional
            The class whose probability is explained. By default it is the positive one of two
            classes, and of more, each row's predicted class.

        Returns
        -------
        DataFrame of float64, shape (rows, n_features_in_ + 1)
            A column for each input column, and ``base_value``. Each row adds up to its prediction
            or probability. An input that is itself called so becomes ``base_value (input)``.
        """
        from automl.models.explanation import column_names

        predictor = self._as_predictor()
        found = predictor.explain(X if is_path(X) else self._as_fitted(as_features(X)), label=label)
        if not self._given_names:
            return found
        values = np.column_stack(
            [self._by_given_column(found.to_numpy()[:, :-1]), found.iloc[:, -1]]
        )
        return type(found)(values, found.index, column_names(self._given_names))

    def _by_given_column(self, values: np.ndarray) -> np.ndarray:
        """Widen the last axis from the schema's inputs, with 0 for the columns that it ignores."""
        if not self._given_names:
            return values
        widened = np.zeros((*values.shape[:-1], len(self._given_names)))
        widened[..., find_columns(self._schema.inputs, self._given_names)] = values
        return widened

    def _as_predictor(self) -> Predictor:
        """The fitted model as `automl.load` would give it, but with the positive class last."""
        self._check_fitted()
        graphs, read, winner = self._stored_models()
        return Predictor(
            self._schema,
            self._target,
            graphs,
            read,
            winner,
            n_jobs=self.n_jobs,
            summary=self._summary(),
            models={winner: self._model},
        )

    @abstractmethod
    def _summary(self) -> TrainingSummary:
        """What the model remembers of its training."""

    def _drift_monitor(self) -> DriftMonitor | None:
        """What `predict` warns by, if it does."""
        return None

    @abstractmethod
    def _stored_models(self) -> tuple[Mapping[str, ModelGraph], Reader, str]:
        """What `save` writes."""

    def _keep(self, problem: Problem, model: Model, y: Any) -> None:
        self._schema, self._target, self._model = problem.schema, problem.target, model
        self.n_features_in_ = problem.schema.width or len(
            self._given_names or problem.schema.fields
        )

    def _outputs(self, X: Any) -> np.ndarray:
        self._check_fitted()
        return self._apply(self._model, X)

    def _apply(self, model: Model, X: Any) -> np.ndarray:
        rows = X if is_path(X) else self._as_fitted(as_features(X))
        threads, monitor = cpu_budget(self.n_jobs), self._drift_monitor()
        outputs = apply_model(model, self._schema, self._target, rows, threads, None, monitor)
        for text in gross_drift(monitor):
            warnings.warn(text, stacklevel=4)
        return outputs

    def _as_fitted(self, X: Any) -> Any:
        if self._schema.named and hasattr(X, "iloc"):
            return X
        if X.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {X.shape[1]} features, but {type(self).__name__} "
                f"is expecting {self.n_features_in_} features as input."
            )
        return (
            X[:, find_columns(self._schema.inputs, self._given_names)] if self._given_names else X
        )

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = replace(tags.input_tags, allow_nan=True, sparse=True, string=True)
        return tags

    def __getstate__(self) -> dict[str, Any]:
        import cloudpickle

        state = dict(vars(self))
        if "_model" in state:  # a plugin's model may be of a class that pickle cannot import
            state["_model"] = cloudpickle.dumps(state["_model"])
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if "_model" in state:
            self._model = pickle.loads(state["_model"])


class Classifying(ClassifierMixin, Estimator):
    """Adds class labels and probabilities to an estimator."""

    _rule: DecisionRule = MOST_PROBABLE

    def predict(self, X: Any) -> np.ndarray:
        """Predict each row's class: by the decision rule if one was tuned, or the most probable.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (rows, columns), or path
            New rows, or a file of them. Named columns are matched by name.

        Returns
        -------
        ndarray of shape (rows,)
            Labels from `classes_`.
        """
        order = () if self._class_order is None else self._class_order.tolist()
        positions = self._rule.decide(self.predict_proba(X), order)
        return self.classes_.take(positions)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict the probability of each class.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (rows, columns), or path
            New rows, or a file of them. Named columns are matched by name.

        Returns
        -------
        ndarray of shape (rows, n_classes)
            The columns are in the order of `classes_`.
        """
        probabilities = self._outputs(X)
        return probabilities if self._class_order is None else probabilities[:, self._class_order]

    def _keep(self, problem: Problem, model: Model, y: Any) -> None:
        super()._keep(problem, model, y)
        classes = problem.target.decode(np.arange(problem.n_classes))
        if isinstance(dtype := getattr(y, "dtype", None), np.dtype):
            classes = classes.astype(dtype)
        # A model puts the positive class last, and scikit-learn needs the classes sorted.
        order = classes.argsort()
        self.classes_ = classes[order]
        self._class_order = None if (order[1:] > order[:-1]).all() else order


class Regressing(RegressorMixin, Estimator):
    """Adds numeric predictions to an estimator."""

    def predict(self, X: Any) -> np.ndarray:
        """Predict the target of each row.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (rows, columns), or path
            New rows, or a file of them. Named columns are matched by name.

        Returns
        -------
        ndarray of float64, shape (rows,)
        """
        return self._outputs(X)

    def predict_interval(self, X: Any, level: float = 0.9) -> np.ndarray:
        """Predict bounds between which each row's target lies with a given probability.

        A `Regressor` must have been fitted with ``intervals=True``.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (rows, columns), or path
            New rows, or a file of them. Named columns are matched by name.
        level : float, default 0.9
            The share of new rows that the intervals should cover, between 0 and 1.

        Returns
        -------
        ndarray of float64, shape (rows, 2)
            The lower and the upper bound.
        """
        self._check_fitted()
        if self._intervals is None:
            raise InputError(NO_INTERVALS)
        return self._apply(IntervalModel(self._model, self._intervals, level), X)[:, 1:]
