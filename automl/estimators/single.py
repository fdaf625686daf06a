"""`Classifier` and `Regressor`: any one algorithm at one setting, as a scikit-learn estimator."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self, get_args

import numpy as np
from sklearn.utils import Tags

from automl._utils.machine import cpu_budget
from automl.contract.algorithm import Algorithm, FitContext, supported_objective
from automl.contract.fold import Fold
from automl.contract.model import Model
from automl.contract.objective import (
    Link,
    Loss,
    Objective,
    TargetTransform,
    check_domain,
    objective_fault,
)
from automl.errors import InputError, unknown_name
from automl.estimators.attributes import fitted_attributes
from automl.estimators.base import (
    Classifying,
    Estimator,
    Regressing,
    as_features,
    as_seed,
    as_target,
    as_weights,
    is_path,
)
from automl.models.drift import Profile, TrainingSummary, constant_prediction, summarise
from automl.models.graph import GraphModel, Member, ModelGraph, Reader
from automl.models.intervals import MAX_ROWS, Calibrator, Intervals
from automl.preprocessing.scaling import overflow_safe_transform
from automl.preprocessing.stage import FeatureStage, needs_stage
from automl.records.artifacts import Artifacts
from automl.registry import load_registry
from automl.running.objectives import as_monotone, constrained
from automl.splits.duplicates import cross_fitting_units
from automl.tables.loading import estimator_problem, stream_problem
from automl.tables.problem import Problem

_PROFILED_ROWS = 500
_OWN_PARAMS = ("algorithm", "n_jobs", "random_state")
_INTERVAL_FOLDS, _MIN_UNITS = 5, 10
_REGRESSION_LOSSES = [loss for loss in get_args(Loss) if loss != "log_loss"]


class _OneAlgorithm(Estimator):
    #: The parameters for the objective and intervals. They are kept with the hyperparameters, and
    #: one that the algorithm has too, as a wrapped estimator may have `loss`, is the algorithm's.
    _OPTIONS: ClassVar[tuple[str, ...]] = ("monotone",)
    _link: Link = "identity"
    _model: GraphModel

    def __init__(
        self,
        algorithm: str | Algorithm = "xgb_style",
        *,
        n_jobs: int | None = None,
        random_state: Any = None,
        **params: Any,
    ) -> None:
        self.__dict__.update(
            algorithm=algorithm, n_jobs=n_jobs, random_state=random_state, _params=params
        )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the algorithm on all rows.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (rows, columns), or path
            The features, which may include text, dates and missing values. A file is streamed.
        y : array of shape (rows,), or str
            The target or, if `X` is a path, the name of its target column.
        sample_weight : array of shape (rows,), optional
            Non-negative weights of the rows.

        Returns
        -------
        self
        """
        algorithm = self._find_algorithm()
        context = FitContext(as_seed(self.random_state), cpu_budget(self.n_jobs))
        problem = self._stream(X, y) if is_path(X) else self._wrap(X, y)
        for note in problem.notes:
            warnings.warn(note.text, stacklevel=2)
        if problem.task not in algorithm.tasks:
            tasks = ", ".join(algorithm.tasks)
            raise InputError(f"{algorithm.name!r} does no {problem.task} tasks, only {tasks}.")
        params = {n: v for n, v in self._params.items() if n in algorithm.parameter_names}
        options = {n: v for n, v in self._params.items() if n not in params and v is not None}
        has_intervals = options.pop("intervals", False)
        if not isinstance(has_intervals, bool | np.bool_):
            raise InputError(f"intervals must be True or False, not {has_intervals!r}.")
        objective = _objective(algorithm, problem, options)
        transform = TargetTransform() if problem.n_classes else overflow_safe_transform(problem.y)
        scale, is_non_negative = transform.scale, not problem.n_classes and problem.y.min() >= 0
        target = problem.y if scale == 1 else transform.apply(problem.y)
        weights = as_weights(sample_weight, len(problem.y))
        train = Fold(problem.table, target, problem.task, problem.n_classes, weights, objective)
        units = cross_fitting_units(problem) if has_intervals or needs_stage(train.table) else None

        def fit_on(rows: Fold, units: Any) -> GraphModel:
            stage = None
            if needs_stage(rows.table):
                stage, table = FeatureStage.learn(rows, units)
                rows = replace(rows, table=table)
            model = algorithm.fit(rows, None, {**algorithm.defaults, **params}, context)
            # A linear model has no floor, so that it agrees with its `coef_`.
            floor = 0.0 if is_non_negative and not model.has_coefficients() else None
            return GraphModel([model], [1.0], transform._replace(floor=floor), stages=[stage])

        model = fit_on(train, units)
        self._intervals = None
        if has_intervals:
            self._intervals = _calibrate(fit_on, train, problem.y, np.asarray(units), context)
        self._keep(problem, model, y)
        self.__dict__.update(_fitted_setting=(algorithm.name, dict(self._params)), _details=None)
        self._link = objective.link
        # The profile is made when it is first needed, since it takes longer than some fits.
        baseline = constant_prediction(target, weights, problem.n_classes, objective)
        self._training: Any = (
            Profile.sample(problem.table, _PROFILED_ROWS),
            [x * scale for x in baseline],
        )
        return self

    def _summary(self) -> TrainingSummary:
        if not isinstance(self._training, TrainingSummary):
            sample, baseline = self._training
            self._training = summarise(sample, self._schema, baseline)
        return self._training

    def __getstate__(self) -> dict[str, Any]:
        if self.__sklearn_is_fitted__():
            self._summary()  # no training row may be pickled
        return super().__getstate__()

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Give the estimator's parameters, with the hyperparameters that were set.

        Parameters
        ----------
        deep : bool, default True
            Accepted for scikit-learn. It has no effect.

        Returns
        -------
        dict
        """
        return {name: vars(self)[name] for name in _OWN_PARAMS} | self._params

    def set_params(self, **params: Any) -> Self:
        """Set the estimator's parameters or the algorithm's hyperparameters.

        Parameters
        ----------
        **params
            New values. `fit` checks their names, since the algorithm may still change.

        Returns
        -------
        self
        """
        own = {name: params.pop(name) for name in _OWN_PARAMS if name in params}
        self.__dict__.update(own, _params=self._params | params)
        return self

    def _find_algorithm(self) -> Algorithm:
        algorithm = self.algorithm
        if not isinstance(algorithm, Algorithm):
            algorithm = load_registry().algorithms.find(algorithm)
        for name in self._params:
            if name not in algorithm.parameter_names and name not in self._OPTIONS:
                valid = [*algorithm.parameter_names, *_OWN_PARAMS, *self._OPTIONS]
                raise unknown_name(f"{algorithm.name} parameter", name, valid)
        return algorithm

    def _wrap(self, X: Any, y: Any) -> Problem:
        X = as_features(X)
        target, encoded = as_target(y, X.shape[0], classify=isinstance(self, Classifying))
        return estimator_problem(X, target, encoded)

    def _stream(self, path: Any, column: Any) -> Problem:
        if not isinstance(column, str):
            raise InputError("With a file's path as X, y must be the name of its target column.")
        task = "classification" if isinstance(self, Classifying) else "regression"
        return stream_problem(path, column, task)

    def _stored_models(self) -> tuple[Mapping[str, ModelGraph], Reader, str]:
        name, params = self._fitted_setting
        (model,), (stage,), files = self._model.models, self._model.stages, Artifacts()
        members = [Member.saved(name, model, files.write, stage)]
        graph = ModelGraph(members, self._model.transform, params, intervals=self._intervals)
        return {name: graph}, files.read, name

    def _model_details(self) -> Mapping[str, Any]:
        """Made on first use: naming a million coefficients takes longer than some fits."""
        if not self.__sklearn_is_fitted__():
            return {}
        if vars(self)["_details"] is None:
            (model,), (stage,) = self._model.models, self._model.stages
            details, scale = model.details(), self._model.transform.scale
            self._details = fitted_attributes(details, self._schema, scale, self._link, stage)
        return self._details

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_"):
            found = self._model_details() if name.endswith("_") else self._params
            if name in found:
                return found[name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or name.endswith("_") or hasattr(type(self), name):
            super().__setattr__(name, value)
        else:
            self.set_params(**{name: value})

    def __dir__(self) -> Iterable[str]:
        return [*super().__dir__(), *self._params, *self._model_details()]


def _calibrate(
    fit_on: Callable[[Fold, np.ndarray], Model],
    train: Fold,
    target: np.ndarray,
    units: np.ndarray,
    context: FitContext,
) -> Intervals | None:
    """Cross-validate until there are enough errors. `target` is in the user's units."""
    if train.table.is_streamed:
        raise InputError("intervals=True needs the rows in memory. Pass a DataFrame, not a path.")
    weights = train.weights
    counted = np.arange(len(target)) if weights is None else np.flatnonzero(weights)
    codes = np.unique_inverse(units[counted]).inverse_indices
    if (n_units := codes.max() + 1) < _MIN_UNITS:
        return None
    numbers = np.random.default_rng(context.seed).permutation(n_units)[codes] % _INTERVAL_FOLDS
    folds, predictions = [], []
    for number in range(_INTERVAL_FOLDS):
        seen, held_out = counted[numbers != number], counted[numbers == number]
        part = replace(
            train,
            table=train.table.take(seen),
            target=train.target[seen],
            weights=None if weights is None else weights[seen],
        )
        model = fit_on(part, units[seen])
        predictions.append(model.predict(train.table.take(held_out), context.threads))
        folds.append(held_out)
        if sum(map(len, folds)) >= MAX_ROWS:
            break
    calibrator = Calibrator(train.table, target, weights, folds)
    return calibrator.fit(np.concatenate(predictions, dtype=np.float64))


def _objective(algorithm: Algorithm, problem: Problem, options: dict[str, Any]) -> Objective:
    """What `loss`, `quantile`, `power` and `monotone` ask for, if the algorithm can do it."""
    objective = Objective.default(problem.task)
    if not options:
        return objective
    monotone = as_monotone(options.pop("monotone", None))
    objective = replace(objective, **options)
    if "loss" in options and objective.loss not in _REGRESSION_LOSSES:
        raise unknown_name("loss", objective.loss, _REGRESSION_LOSSES)
    if fault := objective_fault(objective):
        raise InputError(f"The estimator {fault}")
    for name, loss in (("quantile", "quantile"), ("power", "tweedie")):
        if name in options and "loss" not in options:
            raise InputError(f"{name} has an effect only with loss={loss!r}.")
    if objective.loss not in algorithm.losses:
        own = ", ".join(loss for loss in algorithm.losses if loss != "log_loss")
        raise InputError(f"{algorithm.name!r} lacks the loss {objective.loss!r}. It has {own}.")
    check_domain(objective, problem.y, problem.target.name, f"The loss {objective.loss}")
    objective = constrained(objective, monotone, problem)
    if supported_objective(algorithm, objective) != objective:
        raise InputError(
            f"{algorithm.name!r} cannot keep monotone constraints under {objective.label}. "
            "'xgb_style' can."
        )
    return objective


class Classifier(Classifying, _OneAlgorithm):
    """One algorithm with fixed hyperparameters, as a scikit-learn classifier.

    Parameters
    ----------
    algorithm : str or Algorithm, default "xgb_style"
        ``automl plugins list`` shows the installed ones.
    n_jobs : int, optional
        The number of threads. None or -1 is every core, and -2 all but one.
    random_state : int, RandomState or Generator, optional
        The seed. None means 0, so fits are repeatable.
    **params
        The algorithm's hyperparameters. `fit` checks their names. Also:

        - ``monotone``: by numeric column, 1 if the probability of ``classes_[1]`` must never fall
          as it rises, or -1 if it must never rise. An array's columns are x0, x1 and so on.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels, sorted.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of str
        Their names, if they had any.
    coef_, feature_importances_ : ndarray
        A value for each input column, if the model has them. Every other entry of
        `Model.details` is an attribute too, with a trailing underscore.

    Examples
    --------
    >>> import automl
    >>> X = [[0.0], [1.0], [2.0], [3.0]]
    >>> model = automl.Classifier("ridge", reg_lambda=0.01).fit(X, ["no", "no", "yes", "yes"])
    >>> model.predict([[2.5]]).tolist()
    ['yes']
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = self.algorithm == "baseline"
        return tags


class Regressor(Regressing, _OneAlgorithm):
    """One algorithm with fixed hyperparameters, as a scikit-learn regressor.

    Parameters
    ----------
    algorithm : str or Algorithm, default "xgb_style"
        ``automl plugins list`` shows the installed ones.
    n_jobs : int, optional
        The number of threads. None or -1 is every core, and -2 all but one.
    random_state : int, RandomState or Generator, optional
        The seed. None means 0, so fits are repeatable.
    **params
        The algorithm's hyperparameters. `fit` checks their names. Also:

        - ``loss``: "squared_error" (the default), "absolute_error", "quantile", "poisson",
          "gamma" or "tweedie". Under the last three, `coef_` is for the logarithm of the mean.
        - ``quantile``: what the loss "quantile" estimates, by default 0.5.
        - ``power``: the variance power of "tweedie", between 1 and 2, by default 1.5.
        - ``intervals``: if True, up to five further fits make `predict_interval` work.
        - ``monotone``: by numeric column, 1 if the prediction must never fall as it rises, or -1
          if it must never rise. An array's columns are x0, x1 and so on.

    Attributes
    ----------
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of str
        Their names, if they had any.
    coef_, feature_importances_ : ndarray
        A value for each input column, if the model has them. Every other entry of
        `Model.details` is an attribute too, with a trailing underscore.

    Examples
    --------
    >>> import automl
    >>> X = [[0.0], [1.0], [2.0], [3.0]]
    >>> model = automl.Regressor("ridge", reg_lambda=1e-6).fit(X, [1.0, 3.0, 5.0, 7.0])
    >>> model.coef_.round(2)
    array([2.])
    """

    _OPTIONS = ("loss", "quantile", "power", "monotone", "intervals")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = self.algorithm == "baseline"
        return tags
