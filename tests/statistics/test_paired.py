import math
from dataclasses import replace

import baycomp
import numpy as np
import pytest
from scipy import stats

from automl.statistics.paired import Spread, corrected_estimate


@pytest.mark.parametrize(("folds", "repeats"), [(3, 1), (5, 3), (10, 10)])
def test_agrees_with_baycomp(folds, repeats):
    first, second = np.random.default_rng(folds).normal([[0.8], [0.81]], 0.02, (2, folds * repeats))
    estimate = corrected_estimate(second - first, 1 / (folds - 1))

    left, _, right = baycomp.two_on_single(first, second, rope=0.004, runs=repeats)
    assert replace(estimate, mean=estimate.mean + 0.004).p_value() == pytest.approx(left)
    assert replace(estimate, mean=estimate.mean - 0.004).p_value() == pytest.approx(1 - right)
    posterior = baycomp.CorrelatedTTest(first, second, runs=repeats)
    expected = stats.t.interval(0.95, posterior.df, posterior.mean, math.sqrt(posterior.var))
    assert estimate.interval() == pytest.approx(expected)


def test_one_split_gives_no_interval_without_other_evidence():
    assert np.isnan(corrected_estimate(np.array([1.0]), 0.25).interval()).all()
    assert np.isfinite(corrected_estimate(np.array([1.0]), 0.25, Spread(1, 4)).interval()).all()


def test_constant_differences_are_certain():
    estimate = corrected_estimate(np.full(5, 0.5), 0.25)
    assert (estimate.p_value(), estimate.interval()) == (0, (0.5, 0.5))
    assert replace(estimate, mean=0).p_value() == 1


def test_other_evidence_never_lowers_the_variance():
    values = np.array([1.0, 2.0, 3.0])
    plain = corrected_estimate(values, 0.5)
    calmer = corrected_estimate(values, 0.5, Spread(0.25, 12))
    wilder = corrected_estimate(values, 0.5, Spread(4.0, 12))
    assert (calmer.standard_error, calmer.degrees_of_freedom) == (plain.standard_error, 5)
    assert (wilder.standard_error, wilder.degrees_of_freedom) == (2 * plain.standard_error, 14)
