"""Tree learners on one histogram engine. Numba is imported only when one is first used."""

from functools import partial
from importlib import import_module

import automl
from automl_algorithms.trees.catalogue import LEARNERS


def _fit(
    name: str,
    train: automl.Fold,
    valid: automl.Fold | None,
    params: automl.Params,
    context: automl.FitContext,
) -> automl.Model:
    from automl_algorithms.trees.parameters import check

    check(params, LEARNERS[name].defaults)
    learner = import_module(f"automl_algorithms.trees.learners.{name}")
    return learner.fit(train, valid, params, context)


def _restore(state: automl.ModelState) -> automl.Model:
    from automl_algorithms.trees.saving import restore

    return restore(state)


def _warm_up(name: str, task: automl.Task) -> None:
    from automl_algorithms.trees.warming import warm_up

    warm_up(name, task)


@automl.hookimpl
def automl_algorithms() -> list[automl.Algorithm]:
    return [
        automl.Algorithm(
            name,
            partial(_fit, name),
            defaults=learner.defaults,
            space=learner.space,
            description=learner.description,
            restore=_restore,
            warm_up=partial(_warm_up, name),
            promise=learner.promise,
        )
        for name, learner in LEARNERS.items()
    ]
