"""`cat_style` beside CatBoost and ChimeraBoost, all at their defaults."""

import time
from math import inf

import catboost
import chimeraboost
import pytest

from tests.benchmarks.trees import cases

pytestmark = pytest.mark.filterwarnings("ignore")
found = cases.geometric_means(
    speedup=(2, inf), error_to_catboost=(0, 1), error_to_chimeraboost=(0, 1)
)


def fit_peer(peer, case, categorical):
    began = time.perf_counter()
    peer.fit(case.train, case.target, cat_features=categorical or None)
    return time.perf_counter() - began, case.error(peer)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", [*cases.SMALL, *cases.LARGE])
def test_defaults(benchmark, request, found, name, threads):
    case = cases.load_case(name, request)
    names = case.categorical
    categorical = [case.train.columns.get_loc(name) for name in names]
    model = case.ours("cat_style", n_jobs=threads)
    model.fit(case.train[:300], case.target[:300])
    benchmark.pedantic(model.fit, (case.train, case.target))

    kinds = (chimeraboost.ChimeraBoostClassifier, chimeraboost.ChimeraBoostRegressor)
    # ChimeraBoost loads its kernels on first use.
    brief = case._replace(train=case.train[:3000], target=case.target[:3000])
    fit_peer(case.choose(*kinds)(thread_count=threads, n_estimators=5), brief, categorical)
    chimera = fit_peer(case.choose(*kinds)(thread_count=threads, random_state=0), case, categorical)
    kind = case.choose(catboost.CatBoostClassifier, catboost.CatBoostRegressor)
    coded = case.converted(lambda rows: rows.assign(**{n: rows[n].cat.codes for n in names}))
    cat = fit_peer(
        kind(thread_count=threads, verbose=0, allow_writing_files=False), coded, categorical
    )

    seconds, error = benchmark.stats.stats.min, case.error(model)
    cases.report(
        benchmark,
        found,
        automl=seconds,
        catboost=cat[0],
        chimeraboost=chimera[0],
        speedup=min(cat[0], chimera[0]) / seconds,
        error_to_catboost=error / cat[1],
        error_to_chimeraboost=error / chimera[1],
    )
