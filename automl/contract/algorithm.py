"""An algorithm: a small record around a `fit` function."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Protocol, TypeVar

from automl.contract.fold import TASKS, Fold, Task
from automl.contract.hints import SearchHints
from automl.contract.model import Model, ModelState
from automl.contract.objective import DEFAULT_LOSSES, Loss, Objective

CONTRACT_VERSION = 1
Params = Mapping[str, Any]
Choice = TypeVar("Choice", bound=bool | int | float | str | None)


class Trial(Protocol):
    """What a search space draws hyperparameters from. The methods are those of Optuna's trial.

    Attributes
    ----------
    train : Fold
        Training rows, for a range that depends on the data.
    """

    @property
    def train(self) -> Fold:
        """Training rows, for a range that depends on the data."""

    def suggest_float(
        self, name: str, low: float, high: float, *, step: float | None = None, log: bool = False
    ) -> float:
        """Draw a real number.

        Parameters
        ----------
        name : str
            The hyperparameter's name in the study.
        low, high : float
            The ends of the range, both included.
        step : float, optional
            Draw only ``low`` plus multiples of this. It cannot be combined with `log`.
        log : bool, default False
            Whether to draw on a logarithmic scale.

        Returns
        -------
        float
        """

    def suggest_int(
        self, name: str, low: int, high: int, *, step: int = 1, log: bool = False
    ) -> int:
        """Draw an integer.

        Parameters
        ----------
        name : str
            The hyperparameter's name in the study.
        low, high : int
            The ends of the range, both included.
        step : int, default 1
            Draw only ``low`` plus multiples of this. It must be 1 with `log`.
        log : bool, default False
            Whether to draw on a logarithmic scale.

        Returns
        -------
        int
        """

    def suggest_categorical(self, name: str, choices: Sequence[Choice]) -> Choice:
        """Draw one of several values.

        Parameters
        ----------
        name : str
            The hyperparameter's name in the study.
        choices : sequence of bool, int, float, str or None
            The values to choose from.

        Returns
        -------
        object
            One of `choices`.
        """


@dataclass(frozen=True)
class FitContext:
    """The seed and the resources of one fit.

    Parameters
    ----------
    seed : int, default 0
        The fit's only source of randomness.
    threads : int, default 1
        The number of threads that it may use. Its result must not depend on this.
    deadline : float, default inf
        When to return the best model so far, on the clock of ``time.monotonic``.
    """

    seed: int = 0
    threads: int = 1
    deadline: float = math.inf

    @property
    def seconds_left(self) -> float:
        """The time until `deadline`, which is negative once that has passed."""
        return self.deadline - time.monotonic()


@dataclass(frozen=True)
class EarlyStopping:
    """When a booster stops. Boosters that share this rule are compared on equal terms.

    Parameters
    ----------
    patience : int
        Stop after this many rounds without progress.
    tolerance, first_loss_share : float
        A round makes progress if its validation loss is below that of the last such round by
        ``tolerance * (loss + first_loss_share * first_loss)``. The second term stops a loss that
        creeps towards zero.
    """

    patience: int
    tolerance: float = 2e-4
    first_loss_share: float = 0.1

    @classmethod
    def for_boosting(cls, learning_rate: float, is_single_fit: bool = False) -> EarlyStopping:
        """The built-in boosters' rule, whose patience grows as the learning rate falls.

        Parameters
        ----------
        learning_rate : float
        is_single_fit : bool
            Whether the fit held out its own validation rows. It then waits three times as long
            as one of the many fits in a search.
        """
        return cls(min(200, (8 + round(1.5 / learning_rate)) * (3 if is_single_fit else 1)))

    def is_progress(self, loss: float, previous: float, first: float) -> bool:
        """Decide whether a round improved the validation loss enough.

        Parameters
        ----------
        loss : float
            The loss after this round.
        previous : float
            The loss after the last round that made progress.
        first : float
            The fit's first loss.

        Returns
        -------
        bool
        """
        return loss + self.tolerance * (loss + self.first_loss_share * first) < previous


@dataclass(frozen=True)
class Algorithm:
    """A learner with its default hyperparameters and its search space.

    A plugin returns these from its ``automl_algorithms`` hook. To wrap scikit-learn estimators,
    use `from_sklearn`.

    Parameters
    ----------
    name : str
        The name on leaderboards and in ``--algorithms``.
    fit : callable
        ``fit(train, valid, params, context)`` returns a `Model`. ``train`` is a `Fold`. ``valid``
        is a `Fold` for early stopping, or None outside a search. ``params`` is `defaults` updated
        with a trial's or a user's choices, and ``context`` is a `FitContext`.
    tasks : collection of str, default all
        Any of "regression", "binary" and "multiclass".
    defaults : mapping, optional
        The hyperparameters of the first trial.
    space : callable, optional
        ``space(trial)`` draws from a `Trial` and returns a dict of JSON values. Without it, the
        algorithm is not tuned.
    description : str, optional
        A line for ``automl plugins list``.
    restore : callable, optional
        ``restore(state)`` rebuilds a model from `Model.state`.
    warm_up : callable, optional
        ``warm_up(task)`` runs once for each process and task, untimed. Import and compile there.
    other_params : collection of str, optional
        Parameters that `fit` accepts although `defaults` does not list them.
    report_params : mapping, optional
        Added for the one fit that reports draw, to switch on costly `Model.details`.
    promise : float, default 1
        Its initial priority when a time budget is spent on one model. Its scores then revise it.
    contract_version : int, default CONTRACT_VERSION
        The version of the plugin contract that it was written for.
    starts : sequence of mappings, optional
        Draws to try in turn after the defaults. The sampler draws whatever one leaves out.
    refine : callable, optional
        ``refine(train, params, effort)`` returns changes that should improve a good setting for
        about ``effort`` times its fit time. A time budget for one model ends with them.
    fills_sparse : bool, default False
        Whether `fit` also visits the zeros of a sparse table, which a time budget must allow for.
    losses : collection of str, default ("squared_error", "log_loss")
        The losses that `fit` can minimise: see `Objective`. They must include each task's
        default, which the algorithm gets under any other objective.
    monotone_losses : collection of str, optional
        Those of `losses` under which its models keep `Objective.monotone`. Without any, it is left
        out of a run that has such constraints.
    scale_target : bool, default True
        Whether a search may shift and scale a regression target before `fit` sees it.
    starts_learnt_on : mapping of str to collection of str, optional
        The tables from which `starts` were learnt: each one's name, and its columns with the
        target. A report on such a table says that the tuned scores may be flattered.
    hints : SearchHints, optional
        Its costs and a portfolio of settings, for a time budget that is spent on one model.

    Examples
    --------
    >>> import automl, numpy as np
    >>> class Constant(automl.Model):
    ...     def __init__(self, value):
    ...         self.value = value
    ...
    ...     def predict(self, table, threads):
    ...         return np.full(table.n_rows, self.value)
    >>> def fit(train, valid, params, context):
    ...     return Constant(np.average(train.target, weights=train.weights))
    >>> mean = automl.Algorithm("mean", fit, tasks=["regression"])
    >>> automl.Regressor(mean).fit([[0], [1]], [2.0, 4.0]).predict([[5]])
    array([3.])
    """

    name: str
    fit: Callable[[Fold, Fold | None, Params, FitContext], Model]
    tasks: Collection[Task] = TASKS
    defaults: Params = field(default_factory=dict)
    space: Callable[[Trial], Params] | None = None
    description: str = ""
    restore: Callable[[ModelState], Model] | None = None
    warm_up: Callable[[Task], None] | None = None
    other_params: Collection[str] = ()
    report_params: Params = field(default_factory=dict)
    promise: float = 1.0
    contract_version: int = CONTRACT_VERSION
    starts: Sequence[Params] = ()
    refine: Callable[[Fold, Params, float], Params] | None = None
    fills_sparse: bool = False
    # The fields above are released, with their order. A further search hint belongs in `hints`.
    _: KW_ONLY
    losses: Collection[Loss] = DEFAULT_LOSSES
    monotone_losses: Collection[Loss] = ()
    scale_target: bool = True
    starts_learnt_on: Mapping[str, Collection[str]] = field(default_factory=dict, repr=False)
    hints: SearchHints = field(default_factory=SearchHints, repr=False)

    @property
    def parameter_names(self) -> list[str]:
        """The names of all parameters that `fit` accepts."""
        return [*self.defaults, *self.other_params]


def supported_objective(algorithm: Algorithm, wanted: Objective) -> Objective | None:
    """The objective that an algorithm is fitted with, or None if it cannot keep the constraints."""
    losses = algorithm.monotone_losses if wanted.monotone else algorithm.losses
    objective = replace(wanted, log_target=wanted.log_target and algorithm.scale_target)
    if objective.loss not in losses and objective.loss != "log_loss":
        objective = Objective(log_target=objective.log_target, monotone=objective.monotone)
    return objective if objective.loss in losses else None
