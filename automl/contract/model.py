"""What a fit returns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from automl.contract.onnx_graph import OnnxGraph, Tensor
from automl.contract.table import Table


class ModelState(NamedTuple):
    """A model as plain data, which can be saved and opened without running any code.

    Parameters
    ----------
    arrays : mapping of str to ndarray
        Arrays of numbers or booleans.
    values : mapping of str to object
        Values that JSON can hold.
    """

    arrays: Mapping[str, np.ndarray]
    values: Mapping[str, Any]


class Explanation(NamedTuple):
    """A model's scores, divided among the columns: ``base + contributions.sum(axis=1)``.

    Parameters
    ----------
    contributions : ndarray of float64, shape (rows, columns, outputs)
        A regression has one output, and a classifier has one for each class.
    base : ndarray of float64, shape (outputs,)
        The mean score, which is the same for all rows.
    link : {"identity", "log", "softmax", "normalize"}, default "identity"
        What `Model.predict` returns: the scores, their exponential, their softmax, or the scores
        divided by their sum.
    """

    contributions: np.ndarray
    base: np.ndarray
    link: str = "identity"


class Encoder(ABC):
    """The first stage of a model, which turns a table into the model's own inputs.

    Models that were fitted on one fold often have equal encoders, such as its bin edges. An
    ensemble stores such an encoder once, and runs it once for all of them.
    """

    @abstractmethod
    def encode(self, table: Table, threads: int) -> Any:
        """Turn rows into the model's inputs.

        Parameters
        ----------
        table : Table
            Rows with the training table's columns.
        threads : int
            The number of threads that may be used. The result must not depend on it.

        Returns
        -------
        object
            What `Model.predict_encoded` takes.
        """

    @abstractmethod
    def state(self) -> ModelState:
        """Describe all that `encode` depends on.

        Encoders of one class with equal states are shared. `Model.state` should hold these
        arrays and values too, under the same names. They are then saved once, and
        `Algorithm.restore` gets the whole state back.

        Returns
        -------
        ModelState
        """


class Model(ABC):
    """A fitted model, as an algorithm's ``fit`` returns it.

    A subclass must define `predict`, and the other methods are optional. `Algorithm` has an
    example.
    """

    @abstractmethod
    def predict(self, table: Table, threads: int) -> np.ndarray:
        """Predict new rows.

        Parameters
        ----------
        table : Table
            Rows with the training table's columns.
        threads : int
            The number of threads that may be used. The result must not depend on it.

        Returns
        -------
        ndarray of shape (rows,) or (rows, n_classes)
            Values in the units of the training fold's target, or class probabilities. A binary
            task has two columns.
        """

    def shared_encoder(self) -> Encoder | None:
        """Expose the first stage of `predict`, so that the members of an ensemble can share it.

        Returns
        -------
        Encoder or None
            None by default. A model that returns an encoder must define `predict_encoded`.
        """
        return None

    def predict_encoded(self, encoded: Any, threads: int) -> np.ndarray:
        """Predict rows that are already encoded.

        Parameters
        ----------
        encoded : object
            The output of an encoder equal to `shared_encoder`. Other models use it too, so do not
            change it.
        threads : int
            The number of threads that may be used. The result must not depend on it.

        Returns
        -------
        ndarray
            What `predict` returns for those rows.
        """
        raise NotImplementedError

    def to_onnx(self, graph: OnnxGraph, features: Tensor) -> Tensor:
        """Write `predict` in ONNX operators. Without this method, the model cannot be exported.

        Parameters
        ----------
        graph : OnnxGraph
        features : Tensor of float64, shape (rows, columns)
            What ``table.dense()`` would hold.

        Returns
        -------
        Tensor of float64, shape (rows,) or (rows, n_classes)
        """
        raise NotImplementedError

    def explain(self, table: Table, threads: int) -> Explanation | None:
        """Divide each row's scores among the columns, if the model has an exact way to.

        Parameters
        ----------
        table : Table
            Rows with the training table's columns, in memory.
        threads : int
            The number of threads that may be used. The result must not depend on it.

        Returns
        -------
        Explanation or None
            With None, the default, contributions are estimated by sampling `predict`.
        """
        return None

    def explain_seconds(self) -> float:
        """Estimate from the model's size, never by a clock, how long `explain` takes for a row.

        Returns
        -------
        float
            0 by default. An ensemble samples its slowest members, if together they are too slow.
        """
        return 0.0

    def draw(self, uniform: np.ndarray) -> np.ndarray | None:
        """Make up numbers like those of training, from what the model remembers of them.

        Explanations use them for features of which a saved model has no histogram.

        Parameters
        ----------
        uniform : ndarray of shape (rows, columns)
            For each of the training table's columns, quantile levels between 0 and 1.

        Returns
        -------
        ndarray of shape (rows, columns), or None
            Roughly those quantiles, and NaN in columns that are categorical or not remembered.
        """
        return None

    def state(self) -> ModelState | None:
        """Describe the model as plain data, for saving.

        Returns
        -------
        ModelState or None
            What `Algorithm.restore` rebuilds the model from. With None, the model is pickled.
        """
        return None

    def details(self) -> Mapping[str, Any]:
        """Describe the fitted model to its user.

        Estimators show each entry as an attribute with a trailing underscore. Reports draw
        `train_loss`, `valid_loss` and `cost_history` (a value for each round); `coef` and
        `intercept` (shaped as in scikit-learn) with `coef_names`; `removed_columns`; and
        `coef_path` (a `coef` for each of `path_lambdas`). `feature_importances` has a value for
        each of the table's columns, and estimators add up those from one input column.

        Returns
        -------
        mapping of str to object
            Arrays, numbers or lists. It is empty by default.
        """
        return {}

    def has_coefficients(self) -> bool:
        """Tell whether `details` has a `coef`. Override it if those take long to make.

        Returns
        -------
        bool
            If True, a `Regressor` puts no floor under the predictions, so that they follow `coef_`.
        """
        return "coef" in self.details()

    def settled_params(self) -> Mapping[str, Any]:
        """Give the hyperparameters that early stopping chose, such as the number of rounds.

        Returns
        -------
        mapping of str to object
            Parameters for a refit that has no validation fold. It is empty by default.
        """
        return {}


class DecidingModel(Model):
    """A model that chooses its own classes, which need not follow from its probabilities."""

    @abstractmethod
    def decide(self, table: Table) -> np.ndarray:
        """For each row, the number of the chosen class."""
