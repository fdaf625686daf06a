"""Generated features: what each family finds, and that none leaks a target."""

import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import automl
from automl_algorithms.trees.binning.dataset import build_dataset
from automl_algorithms.trees.binning.derived import ROUND, DerivedColumns, KeyTable
from automl_algorithms.trees.binning.features import FeaturePlan
from automl_algorithms.trees.binning.mapper import Formula
from automl_algorithms.trees.generation.planning import Wanted, with_generated
from automl_algorithms.trees.generation.screening import agreement
from tests.algorithms.trees.helpers import ALGORITHMS, as_fold, as_table, fit, loss, mixed_fold
from tests.algorithms.trees.twin import extended
from tests.models.test_onnx import assert_same

NONE = dict.fromkeys(Wanted._fields[:4], 0)
EVERY_FAMILY = dict.fromkeys(NONE, 6) | {"min_agreement": None, "candidates_per_feature": 1}
restore = ALGORITHMS["feature_boost"].restore


def product_of_three(rng):
    values = rng.lognormal(size=(3000, 4))
    return as_table(values), np.sign(values[:, 0] * values[:, 1] / values[:, 2] - 1)


def pairs_of_ids(rng):
    codes = rng.integers(60, size=(900, 3))[rng.integers(900, size=6000)]
    effects = rng.normal(size=(60, 60))
    return as_table(codes, dict.fromkeys(range(3), 60)), effects[codes[:, 0], codes[:, 1]]


def repeated_rows(rng):
    picks = rng.integers(1500, size=4500)
    return as_table(rng.normal(size=(1500, 5))[picks]), rng.normal(size=1500)[picks]


def above_the_groups_mean(rng):
    groups, deviations = rng.integers(50, size=3000), rng.normal(size=3000)
    values = rng.normal(0, 20, 50)[groups] + deviations
    return as_table(np.c_[groups, values], {0: 50}), deviations


def split(table, target):
    whole, is_test = as_fold(table, target), np.arange(len(target)) % 3 == 0
    return whole.take(np.flatnonzero(~is_test)), whole.take(np.flatnonzero(is_test))


@pytest.mark.parametrize(
    ("family", "count", "make"),
    [
        ("n_arithmetic", 40, product_of_three),
        ("n_crosses", 4, pairs_of_ids),
        ("n_subsets", 1, repeated_rows),
        ("n_group_statistics", 1, above_the_groups_mean),
    ],
)
def test_each_family_finds_what_plain_trees_cannot(family, count, make):
    train, test = split(*make(np.random.default_rng(0)))
    plain, generated = (
        loss(fit("feature_boost", train, n_estimators=100, **NONE | {family: n}), test)
        for n in (0, count)
    )
    assert generated < 0.6 * plain


def test_a_rows_bins_do_not_depend_on_its_own_target():
    table, target = repeated_rows(np.random.default_rng(0))
    fold, wanted = as_fold(table, target), Wanted(n_subsets=1, min_agreement=None)
    plan = with_generated(fold, FeaturePlan.of(table, 8), wanted, automl.FitContext())
    noise = np.random.default_rng(1).normal(size=len(target))
    for values, low, high in ((noise, -0.05, 0.05), (target, 0.7, 1)):
        bins = build_dataset(as_fold(table, values), None, plan, 1).bins
        assert low < np.corrcoef(bins.columns[-1, : len(values)], values)[0, 1] < high


@pytest.mark.parametrize(("n_classes", "crossed"), [(4, {0, 1, 2}), (5, {0, 1})])
def test_with_many_classes_only_categories_are_crossed(n_classes, crossed):
    rng = np.random.default_rng(0)
    table = as_table(rng.integers(6, size=(500, 3)), {0: 6, 1: 6})
    fold = as_fold(table, rng.integers(n_classes, size=500))
    wanted = Wanted(n_crosses=40, n_subsets=8, min_agreement=None)
    plan = with_generated(fold, FeaturePlan.of(table, 8), wanted, automl.FitContext())
    assert {c for key in plan.keys for c in plan.derived.inputs_of(Formula(key))} == crossed


def test_agreement_is_a_standard_score():
    rng = np.random.default_rng(0)
    keys = rng.integers(300, size=1000)
    scores = [agreement(rng.normal(size=(2, 1000)), keys) for _ in range(200)]
    assert_allclose([np.mean(scores), np.std(scores)], [0, 1], atol=0.2)
    assert agreement(rng.normal(size=(1, 300))[:, keys], keys) > 10
    assert agreement(rng.normal(size=(1, 1000)), np.arange(1000)) == 0


@pytest.mark.parametrize("min_key_rows", [1, 2])
def test_min_key_rows_keeps_single_rows_out_of_the_model(min_key_rows):
    table, target = repeated_rows(np.random.default_rng(0))
    params = NONE | {"n_subsets": 1, "min_key_rows": min_key_rows, "n_estimators": 5}
    derived = fit("feature_boost", as_fold(table, target), **params).derived
    keys = derived.keys(table, [derived.steps[-1].source])[0]
    counts = pd.Series(keys).value_counts()
    assert counts[derived.tables[0].keys].min() == min_key_rows


@pytest.mark.twin
def test_derived_columns_match_their_twin():
    fold, rng = mixed_fold("regression", 700), np.random.default_rng(0)
    derived = fit(
        "feature_boost", fold, n_estimators=30, **EVERY_FAMILY | {"n_arithmetic": 150}
    ).derived
    assert len({step.operation for step in derived.steps}) == 6
    rows = fold.table.dense().copy()
    is_odd = rng.random(rows.shape) < 0.03
    rows[is_odd] = rng.choice([np.nan, np.inf, -np.inf, -1e300, 0.5], is_odd.sum())
    assert_array_equal(derived.extend(as_table(rows), 2).dense(), extended(derived, rows))


@pytest.mark.parametrize("size", [0, 1, 100])
def test_keys_that_crowd_together_are_found(size):
    derived = DerivedColumns(1)
    table = KeyTable(np.arange(size, dtype=np.int32) * 2, np.arange(size, dtype=np.float32))
    derived.add_table(0, table, -1)
    rows = np.append(np.arange(210.0), 2**30 - 1)[:, None]
    assert_array_equal(derived.extend(as_table(rows), 1).dense(), extended(derived, rows))


def test_a_model_keeps_only_what_it_splits_on():
    fold = mixed_fold("binary", 600)
    model = fit("feature_boost", fold, n_estimators=2, max_leaves=3, **EVERY_FAMILY)
    assert len(model.mapper.features) <= model.mapper.n_plain_numeric + 4
    needed = [*model.mapper.features["source"], *model.mapper.features["other"]]
    assert model.columns.select(needed)[0].steps == model.columns.steps
    assert model.details()["feature_importances"].sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("derived_steps", lambda steps: steps + np.int32([1000, 0, 0])),
        ("derived_steps", lambda steps: steps + np.int32([0, 0, 1000])),
        ("derived_steps", lambda steps: steps[:-1]),
        ("derived_keys", lambda keys: keys[::-1]),
        ("derived_keys", lambda keys: keys | 1 << 30),
        ("derived_sizes", lambda sizes: sizes + 1),
        ("derived_values", lambda values: values.astype(float)),
    ],
)
def test_damaged_derived_columns_are_refused(name, damage):
    fold = mixed_fold("regression", 400)
    model = fit("feature_boost", fold, n_estimators=9, **EVERY_FAMILY)
    arrays, values = model.state()
    assert_array_equal(restore(model.state()).predict(fold.table, 1), model.predict(fold.table, 1))
    with pytest.raises(automl.InputError, match="damaged"):
        restore(automl.ModelState(arrays | {name: damage(arrays[name])}, values))


def test_every_family_is_exported(tmp_path):
    fold = mixed_fold("binary", 800)
    frame, path = fold.table.to_frame().iloc[:, :11], str(tmp_path / "model.onnx")
    frame[["x9", "x10"]] = "level " + frame[["x9", "x10"]].astype(str)
    model = automl.Classifier("feature_boost", n_estimators=30, **EVERY_FAMILY)
    assert model.fit(frame[:500], fold.target[:500]).to_onnx(path)
    assert_same(model, path, frame)


def test_constrained_columns_are_in_no_generated_feature():
    fold = mixed_fold("regression", 500)
    fold = replace(fold, objective=automl.Objective(monotone=(("x0", 1), ("x6", -1))))
    model = fit("feature_boost", fold, n_estimators=30, **EVERY_FAMILY)
    formulas = map(model.mapper.formula, range(len(model.mapper.features)))
    crossed = [model.columns.inputs_of(f) for f in formulas if f[:2] not in ((0, 0), (6, 0))]
    assert max(map(len, crossed)) > 2
    assert not {0, 6} & set().union(*crossed)


def test_long_tables_and_many_classes_get_fewer_features():
    wanted = Wanted(100, 20, 40, 10)
    assert wanted.affordable(50_000, 2) == wanted
    assert wanted.affordable(50_000, 100)[:3] == (100, 20, 10)
    assert 0 < sum(wanted.affordable(2_000_000, 0)[:4]) < 20
    assert not any(wanted.affordable(10**8, 0)[:4])


def test_a_fit_that_is_out_of_time_leaves_nothing_in_the_cache():
    fold = mixed_fold("regression", 400)
    late = automl.FitContext(deadline=time.monotonic() - 1)
    assert not fit("feature_boost", fold, context=late, n_estimators=3).columns.steps
    assert fit("feature_boost", fold, n_estimators=3).columns.steps


def test_rows_of_almost_no_weight_do_not_upset_the_screening():
    table, target = repeated_rows(np.random.default_rng(0))
    fold = as_fold(table, target, np.where(np.arange(len(target)) % 9, 1, 1e-200))
    assert fit("feature_boost", fold, n_estimators=3, **NONE | {"n_subsets": 1}).columns.tables


def test_equal_steps_are_shared():
    derived, step = DerivedColumns(3), Formula(1, ROUND, 0, 10.0)
    assert [derived.add(step), derived.add(step._replace(source=2)), derived.add(step)] == [3, 4, 3]


def test_random_cuts_spread_over_a_column_where_the_best_cut_is_one():
    values = np.arange(1000.0)
    fold, cuts = as_fold(values, (values > 500) * 1.0), []
    for is_random in (False, True):
        params = {"n_estimators": 40, "max_leaves": 2, "learning_rate": 0.01, "max_bin": 256}
        nodes = fit("feature_boost", fold, random_cuts=is_random, **params).to_nodes()
        cuts.append(nodes.threshold[nodes.roots])
    assert np.ptp(cuts[0]) < 10
    assert_allclose(np.quantile(cuts[1], [0.25, 0.75]), [250, 750], atol=150)
