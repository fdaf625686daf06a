"""`adaboost`, `gbm` and `random_forest` beside scikit-learn's, from 10,000 rows.

scikit-learn needs minutes for these fits. Its time is proportional to its trees, so large cases
give both sides fewer, which leaves us less work to spread the cost of binning over.
"""

from functools import partial
from math import inf

import pytest
from sklearn import ensemble, tree

from tests.benchmarks.trees import cases

every_case = pytest.mark.parametrize("name", [*cases.LARGE, "wide"])
adaboost = cases.geometric_means(speedup=(30, inf), error_ratio=(0, 1.01))
gbm = cases.geometric_means(speedup=(100, inf), error_ratio=(0, 1.01))
forest = cases.geometric_means(speedup=(5, inf), error_ratio=(0, 1.01))
FEWER_TREES = {"flights": 10, "wide": 20, "letter": 20}


def compare(benchmark, found, case, make_ours, peer, error=cases.Case.error):
    """These peers of boosting use one thread, and ours are timed at one and at two."""
    model, coded = make_ours(n_jobs=1), case.with_codes()
    own_seconds = cases.time_ours(benchmark, model, case)
    on_two = cases.best_seconds(partial(make_ours(n_jobs=2).fit, case.train, case.target))
    seconds = peer_on_two = cases.best_seconds(partial(peer.fit, coded.train, coded.target))
    if hasattr(peer, "n_jobs"):
        peer_on_two = cases.best_seconds(
            partial(peer.set_params(n_jobs=2).fit, coded.train, coded.target)
        )
    ratio = error(case, model) / error(coded, peer)
    figures = {"speedup": seconds / own_seconds, "speedup_on_two": peer_on_two / on_two}
    cases.report(
        benchmark, found, automl=own_seconds, scikit_learn=seconds, **figures, error_ratio=ratio
    )
    assert ratio <= cases.MAX_ERROR_RATIO
    return figures["speedup"]


def vote_error(case, model):
    """Votes are not probabilities, so classes are judged by the share that is wrong."""
    return (model.predict(case.test) != case.truth).mean() if case.n_classes else case.error(model)


@every_case
def test_adaboost(benchmark, request, adaboost, name):
    case, rounds = cases.load_case(name, request), 20 if name == "flights" else 50
    stump = case.choose(tree.DecisionTreeClassifier, tree.DecisionTreeRegressor)(max_depth=1)
    peer = case.choose(ensemble.AdaBoostClassifier, ensemble.AdaBoostRegressor)(
        stump, n_estimators=rounds, random_state=0
    )
    speedup = compare(
        benchmark,
        adaboost,
        case,
        partial(case.ours, "adaboost", n_estimators=rounds),
        peer,
        vote_error,
    )
    assert speedup >= 10


@every_case
def test_gbm(benchmark, request, gbm, name):
    case, rounds = cases.load_case(name, request), FEWER_TREES.get(name, 100)
    kinds = (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor)
    peer = case.choose(*kinds)(
        n_estimators=rounds, max_leaf_nodes=16, max_depth=None, random_state=0
    )
    speedup = compare(
        benchmark,
        gbm,
        case,
        partial(case.ours, "gbm", n_estimators=rounds, max_leaves=16, max_native_levels=None),
        peer,
    )
    assert speedup >= 30


@every_case
def test_random_forest(benchmark, request, forest, name):
    case = cases.load_case(name, request)
    params = {
        "n_estimators": 10 if name == "flights" else 40,
        "max_features": case.choose("sqrt", 0.5),
    }
    peer = case.choose(ensemble.RandomForestClassifier, ensemble.RandomForestRegressor)(
        **params, random_state=0
    )
    ours = partial(case.ours, "random_forest", max_leaves=0, **params)
    speedup = compare(benchmark, forest, case, ours, peer, vote_error)
    assert speedup >= 2
