"""The time that `xgb_style` takes to reach the lowest test error of XGBoost and LightGBM.

All three try the same settings, and each is timed with its fastest. The peers get a budget for each
setting, and the error to reach is the lowest on any of their curves, plus a tolerance.
"""

from math import inf
from typing import NamedTuple

import pytest

from tests.benchmarks.trees import cases, curves

pytestmark = pytest.mark.filterwarnings("ignore")


def setting(learning_rate, max_depth, min_child_weight=1, by_gradient=None, **others):
    if by_gradient:
        others |= {"sampling_method": "gradient_based", "subsample": by_gradient}
    return {
        "learning_rate": learning_rate,
        "max_depth": max_depth,
        "min_child_weight": min_child_weight,
        **others,
    }


class Race(NamedTuple):
    #: CPU seconds for each peer and setting, by table.
    budgets: dict[str, int]
    settings: list[dict]
    tolerance: float
    #: Parameters for `xgb_style`, which XGBoost also tries with the last setting.
    options: dict
    min_speedup: float


RACES = {
    "classes": Race(
        {"soybean": 2, "digits": 2, "letter": 4, "50_classes": 6},
        [
            setting(0.3, 6, 0.1),
            setting(0.3, 6, 0.1, 0.3, colsample_bytree=0.5),
            setting(0.1, 6, 0.1, colsample_bytree=0.5, subsample=0.7),
            setting(0.3, 6, 0.1, colsample_bytree=0.5, subsample=0.7),
        ],
        0.01,
        {"multi_strategy": "multi_output_tree"},
        10,
    ),
    "rows": Race(
        {"tall": 10},
        [
            setting(0.3, 8),
            setting(0.3, 8, 1, 0.3),
            setting(0.5, 6, 100),
            setting(0.5, 6, 100, 0.2),
            setting(0.5, 6, 100, 0.1),
        ],
        0.002,
        {},
        8,
    ),
    "sparse": Race(
        {"wide-sparse": 3, "words": 6},
        [setting(0.3, 6, 1, 0.3, colsample_bytree=0.5), setting(0.3, 6)],
        0.01,
        {},
        5,
    ),
}


def in_our_terms(params):
    params = {"multi_strategy": "one_output_per_tree", "gradient_subsample": 1, **params}
    if params.pop("sampling_method", None):
        params["gradient_subsample"] = params.pop("subsample")
    return params | {"max_native_levels": None}


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for kind, race in RACES.items() for name in race.budgets]
)
def test_time_to_error(benchmark, request, cache, kind, name):
    race, case = RACES[kind], cases.load_case(name, request)
    runs = [(peer, params) for peer in curves.PEERS for params in race.settings]
    if not case.categorical:  # which XGBoost's vector leaves do not take
        runs += [("xgboost", race.settings[-1] | race.options)]
    points = [
        (seconds, error, peer)
        for peer, params in runs
        for seconds, error in curves.cached_peer_curve(
            cache, name, case, peer, params, race.budgets[name]
        )
    ]
    goal = (1 + race.tolerance) * min(error for _, error, _ in points)
    peer_seconds, _, peer = min(point for point in points if point[1] <= goal)

    def fastest():
        best, winner = inf, None
        for params in reversed(race.settings):
            ours = in_our_terms(params | race.options)
            if (seconds := curves.our_seconds(case, ours, goal, min(best, peer_seconds))) < best:
                best, winner = seconds, params
        return best, winner

    seconds, winner = benchmark.pedantic(fastest, rounds=1)
    figures = {"error": goal, peer: peer_seconds, "ours": seconds}
    cases.report(benchmark, [], **figures, speedup=peer_seconds / seconds)
    print(winner)
    assert peer_seconds / seconds >= race.min_speedup
