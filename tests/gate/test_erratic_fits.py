"""No regression hides behind the scatter that it makes, and scatter alone fails nothing."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from automl.gate.baseline import Cost
from automl.gate.decision import GatePolicy, Pair, Verdict
from automl.gate.detection import ChangeDetector
from automl.gate.rendering import to_json
from automl.running import provenance
from automl.statistics.changes import error_evidence

PAIR = Pair("t", "a")


def is_worse(before, after, constant_error=1.0, row_error=0.01, n_pairs=1):
    evidence = error_evidence(before, after, constant_error, row_error)
    finding = GatePolicy([], n_pairs, "block").finding(PAIR, "quality", "", 1_000, evidence)
    to_json(Verdict([finding]))  # it refuses numbers that are not finite
    return finding.outcome == "worse"


@pytest.fixture(scope="module")
def recorded():
    """The errors of each pair in this project's own baseline, and the constant model's."""
    tables = json.loads((Path(__file__).parents[2] / ".ci/baseline.json").read_bytes())["tables"]
    found = []
    for table in tables.values():
        scores = {name: np.array(entry["scores"]) for name, entry in table["algorithms"].items()}
        if table["settings"]["metric"] == "roc_auc":
            scores = {name: 1 - values for name, values in scores.items()}
        found += [(errors, scores["baseline"].mean()) for errors in scores.values()]
    return found


@pytest.mark.parametrize("share", [0.3, 1])
def test_random_factors_fail_on_every_recorded_pair(recorded, share):
    generator = np.random.default_rng(0)
    for errors, constant in recorded:
        hit = generator.permutation(errors.size).reshape(errors.shape) < share * errors.size
        after = errors * np.where(hit, generator.uniform(2, 100, errors.shape), 1)
        assert is_worse(errors, after, constant, constant / 100)


def test_new_seeds_rarely_fail_on_the_recorded_scatter(recorded):
    generator, alarms = np.random.default_rng(0), []
    for errors, constant in recorded * 5:
        logs = np.log(errors + 1e-9)
        draws = generator.normal(logs.mean(axis=0), logs.std(axis=0, ddof=1), (2, *logs.shape))
        alarms.append(is_worse(*np.exp(draws), constant, constant / 100))
    assert np.mean(alarms) <= 0.01


@pytest.mark.parametrize("deviation", [0, 0.01, 0.1])
@pytest.mark.parametrize("shape", [(4, 3), (2, 15), (14, 3)])
@pytest.mark.parametrize("factor", [10, 1e200])
def test_one_diverged_score_fails(shape, deviation, factor):
    before, after = np.exp(np.random.default_rng(0).normal(0, deviation, (2, *shape)))
    after[-1, 1] *= factor
    assert is_worse(before, after, n_pairs=100)


@pytest.mark.parametrize("shape", [(4, 3), (8, 5)])
def test_skewed_noise_is_no_alarm(shape):
    draws = 1 + 0.03 * np.random.default_rng(0).lognormal(0, 1.1, (500, 2, *shape))
    assert sum(is_worse(*draw, 3, 0.001) for draw in draws) <= 5


def test_a_baseline_that_itself_diverges_is_no_alarm():
    generator = np.random.default_rng(0)
    shape = (300, 2, 4, 3)
    factors = np.where(generator.random(shape) < 0.4, generator.uniform(2, 100, shape), 1)
    assert sum(is_worse(*draw) for draw in factors * generator.normal(1, 0.01, shape)) <= 3


@pytest.mark.parametrize("wrong_rows", [0, 2, 10])
def test_an_accuracy_without_scatter_may_lose_a_row_but_not_fall_to_chance(wrong_rows):
    before = np.full((4, 3), wrong_rows / 100)
    after = before.copy()
    after[:2, 0] += 0.01
    assert not is_worse(before, after, 0.5)
    after[3, 2] = 0.5
    assert is_worse(before, after, 0.5)


def worse_costs(before, after, **options):
    is_interleaved = options.pop("is_interleaved", False)
    case = SimpleNamespace(n_splits=3, record=SimpleNamespace(n_rows=1_000))
    baseline = SimpleNamespace(machine=provenance.machine())
    detector = ChangeDetector(baseline, {"t": case}, GatePolicy([], 1, "block"), is_interleaved)
    found = detector.costs(
        PAIR, *([Cost(*row) for row in side] for side in (before, after)), **options
    )
    return [finding.quantity for finding in found if finding.outcome == "worse"]


@pytest.mark.parametrize("is_interleaved", [False, True])
@pytest.mark.parametrize(("fits", "factor"), [([7], 10), ([2, 5, 8], 2), ([0, 1, 4, 9], 100)])
@pytest.mark.parametrize(("column", "quantity"), list(enumerate(["fit", "predict", "memory"])))
def test_a_cost_that_rises_in_some_fits_fails(column, quantity, fits, factor, is_interleaved):
    before, after = 100 * np.exp(np.random.default_rng(0).normal(0, 0.03, (2, 10, 4)))
    after[fits, column] *= factor
    assert worse_costs(before, after, is_interleaved=is_interleaved) == [quantity]


def test_variance_from_early_stopping_is_noise_only_for_other_models():
    draws = 100 * np.exp(np.random.default_rng(0).normal(0, [0.6, 0.6, 0.3, 0.02], (200, 2, 10, 4)))
    assert sum(bool(worse_costs(*draw)) for draw in draws) <= 2
    before, after = draws[0, 0], draws[0, 0].copy()
    after[2::3, 0] *= 2
    assert worse_costs(before, after, same_models=True) == ["fit"]


def test_a_slow_machine_is_no_regression():
    before, after = np.full((2, 10, 4), 100.0)
    after[:3, [0, 1, 3]] *= 3
    assert worse_costs(before, after) == []


def test_work_that_slows_more_than_the_calibration_is_no_regression():
    before, after = np.full((2, 10, 4), 100.0)
    after[:, [0, 1, 3]] *= [3.3, 2, 2.5]
    assert worse_costs(before, after, same_models=True) == []
    after[:, 0] *= 2
    assert worse_costs(before, after, same_models=True) == ["fit"]


def test_a_slow_spell_that_the_calibration_mostly_missed_is_no_regression():
    before, after = np.full((2, 10, 4), 100.0)
    after[:, 1] *= 3
    after[:, 3] *= [1.4] * 6 + [3] * 4
    assert worse_costs(before, after, same_models=True) == []
    after[:, 1] *= 3
    assert worse_costs(before, after, same_models=True) == ["predict"]


def test_one_slow_calibration_hides_no_regression():
    before, after = np.full((2, 10, 4), 100.0)
    after[:, 0] *= 1.25
    after[4, 3] *= 1.6
    assert worse_costs(before, after, same_models=True) == ["fit"]


def test_a_faster_machine_hides_no_slowdown_that_shows_in_the_times():
    before, after = np.full((2, 10, 4), 100.0)
    after[:, [0, 3]] *= [1.25, 0.5]
    assert worse_costs(before, after, same_models=True) == ["fit"]
