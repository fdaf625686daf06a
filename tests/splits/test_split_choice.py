import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import automl
from automl.registry import load_registry
from automl.running.experiment import settle_split
from automl.running.settings import Settings
from automl.search.study import RunMode
from automl.splits.choice import SplitChoice, Wording, apply_choice
from automl.splits.duplicates import cross_fitting_units
from automl.splits.splitter import make_splits
from automl.tables.loading import load_problem
from automl.tables.options import TableOptions
from tests.splits import made_up_tables as tables
from tests.splits.made_up_tables import classes, dated, panel, patients, stores, walk

QUICK = {"algorithms": "ridge", "trials": 1, "repeats": 1, "folds": 2, "jobs": 1, "progress": False}


def settle(frame, seed=0, **options):
    problem = load_problem(frame, TableOptions("y", **options))
    return settle_split(problem, Settings(seed=seed), RunMode.RUN, load_registry(), Wording())


def split(problem):
    metric = load_registry().metrics["rmse"]
    return make_splits(problem, outer_folds=3, inner_folds=2, repeats=1, seed=0, metric=metric)


def pairs(problem):
    splits = split(problem)
    return [pair for fold in range(3) for pair in (splits.outer(fold), *splits.inner(fold))]


def stays_together(labels, problem):
    labels = np.asarray(labels)
    return not any(set(labels[train]) & set(labels[test]) for train, test in pairs(problem))


def figures(text):
    """The cautious score, and that of random folds."""
    return tuple(map(float, re.search(r"has \w+ ([\d.]+) .*?, and ([\d.]+) ", text).groups()))


@pytest.mark.parametrize("kind", tables.GROUPED)
def test_an_id_that_flatters_gives_the_groups(kind):
    choice, problem = settle(tables.GROUPED[kind](0))
    assert choice.groups == ["k"]
    assert "k" not in problem.schema.inputs
    assert not problem.leaks


@pytest.mark.parametrize("kind", tables.FORWARD)
def test_a_date_that_flatters_gives_the_times(kind):
    choice, problem = settle(tables.FORWARD[kind](0))
    assert (choice.time, problem.groups) == ("k", None)
    assert "k" in problem.schema.inputs


@pytest.mark.parametrize("kind", tables.RANDOM)
def test_an_ordinary_column_stays_a_feature_under_random_folds(kind):
    _, problem = settle(tables.RANDOM[kind](0))
    assert (problem.groups, problem.times) == (None, None)
    assert "k" in problem.schema.inputs
    assert all(note.level == "info" for note in problem.notes)


@pytest.mark.parametrize("options", [{}, {"drop": ("k",)}, {"types": {"k": "categorical"}}])
def test_inner_and_outer_folds_are_cautious_however_the_column_is_read(options):
    frame = patients(label=int)
    _, problem = settle(frame, **options)
    assert stays_together(frame.k, problem)
    assert ("k" in problem.schema.inputs) == ("types" in options)
    frame = dated(walk).astype({"k": str})
    for train, test in pairs(settle(frame, **options)[1]):
        assert frame.k[train].max() < frame.k[test].min()


def test_a_few_dozen_codes_are_ambiguous_unless_the_name_tells():
    frame = stores(count=25)
    _, problem = settle(frame)
    assert problem.groups is None
    assert figures(problem.notes[0].text) == pytest.approx((10, 1), rel=0.25)
    assert settle(frame.rename(columns={"k": "Store"}))[0].groups == ["Store"]


def test_places_and_declared_categories_are_ambiguous_unless_they_are_individuals():
    declared = stores().astype({"k": "category"})
    for frame in (declared, patients().rename(columns={"k": "zip_code"})):
        _, problem = settle(frame)
        assert problem.groups is None
        assert "for a known one" in problem.notes[0].text
    assert settle(declared.rename(columns={"k": "store_id"}))[0].groups == ["store_id"]
    assert settle(patients().astype({"k": "category"}))[0].groups == ["k"]


@pytest.mark.parametrize("dtype", ["int64", "category"])
def test_a_table_of_ids_keeps_them_all_as_categories(dtype):
    frame = tables.requests(rows=6000).astype(dtype)
    _, problem = settle(frame)
    assert problem.groups is None
    assert [column.name for column in problem.table.columns if column.levels] == list(frame)[:-1]
    assert "--group MGR_ID" in problem.notes[0].text
    assert settle(frame.rename(columns={"MGR_ID": "patient"}))[0].groups == ["patient"]


def test_a_lone_number_among_labels_keeps_its_order():
    frame = tables.requests(rows=6000).astype("category").rename(columns={"RESOURCE": "distance"})
    _, problem = settle(frame.astype({"distance": "int64"}))
    assert [column.name for column in problem.table.columns if not column.levels] == ["distance"]


def test_an_individual_with_coded_traits_is_no_table_of_ids():
    frame = stores(count=300, label=int)
    traits = {
        name: [f"{name}{n * step % 97}" for n in frame.k] for step, name in enumerate("abc", 1)
    }
    assert "k" in settle(frame.assign(**traits, k="P" + frame.k.map(str)))[0].groups


def row_labels(frame):
    return frame.groupby([name for name in frame if name != "y"]).ngroup().to_numpy()


@pytest.mark.parametrize("kind", tables.COPIED)
def test_copies_stay_on_one_side(kind):
    frame = tables.COPIED[kind]()
    _, problem = settle(frame)
    labels = row_labels(frame)
    assert stays_together(labels, problem)
    assert len(set(zip(labels, cross_fitting_units(problem), strict=True))) == labels.max() + 1


@pytest.mark.parametrize("make", [tables.coarse, tables.recurring])
def test_natural_repeats_are_split_like_other_rows(make):
    frame = make()
    _, problem = settle(frame)
    labels = row_labels(frame)
    assert all(set(labels[train]) & set(labels[test]) for train, test in pairs(problem))
    assert len(set(cross_fitting_units(problem))) == len(frame)
    assert "new rows from the same source" in split(problem).notes[0].text


def test_recurring_rows_get_both_figures():
    unseen, with_repeats = figures(settle(tables.recurring())[1].notes[0].text)
    assert unseen < 0.56 < 0.64 < with_repeats


def test_an_estimator_is_not_flattered_by_an_oversampled_class():
    frame = tables.COPIED["a rare class oversampled"]()
    model = automl.AutoClassifier(algorithms=["random_forest"], trials=1, n_jobs=1)
    assert model.fit(frame.drop(columns="y"), frame.y).best_score_ < 0.7
    assert "oversampled" in str(model.notes_)


def test_the_seed_changes_nothing():
    assert settle(patients(), seed=1)[1].notes == settle(patients(), seed=2)[1].notes


def test_a_panel_goes_forward_only_if_it_drifts():
    choice, problem = settle(panel(label=int))
    assert choice == SplitChoice(time="k", categorical=["s"])
    assert "--group s" in problem.notes[1].text
    assert settle(panel(step=0, count=40, weeks=30))[0].groups == ["s"]


def test_nested_ids_are_joined_and_traits_stay_features():
    frame = patients(count=120, visits=6, label=int)
    age = np.random.default_rng(0).integers(20, 80, 120)[frame.k]
    frame = frame.assign(home=[f"H{n // 2}" for n in frame.k], height=age, k="P" + frame.k.map(str))
    _, problem = settle(frame)
    assert stays_together(frame.home, problem)
    assert "height" in problem.schema.inputs


def test_blank_ids_are_assigned_singly():
    frame = patients(label=float)
    frame.loc[frame.k < 5, "k"] = np.nan
    assert len(set(settle(frame)[1].groups)) == 35 + 5 * 20


def test_identical_rows_of_different_ids_stay_together_too():
    frame = patients(count=200, visits=3).sort_values("k", ignore_index=True)
    frame.loc[300:, list("abcd")] = frame.loc[:299, list("abcd")].to_numpy()
    problem = apply_choice(load_problem(frame, TableOptions("y")), SplitChoice(["k"]))
    assert stays_together(frame.k, problem)
    assert stays_together(frame.a, problem)
    assert not stays_together(frame.a, replace(problem, groups_inferred=False))


def test_rows_with_no_date_are_only_trained_on():
    frame = dated(walk)
    frame.loc[::10, "k"] = pd.NaT
    _, problem = settle(frame)
    assert split(problem).kind == "time"
    assert all(frame.k[test].notna().all() for _, test in pairs(problem))


@pytest.mark.parametrize("seed", [3, 5])
def test_periods_are_uneven_where_a_class_comes_and_goes(seed):
    _, problem = settle(classes(dated(walk, seed)))
    metric = load_registry().metrics["roc_auc"]
    splits = make_splits(problem, outer_folds=5, inner_folds=5, repeats=1, seed=0, metric=metric)
    for fold in range(splits.n_outer):
        for train, test in (splits.outer(fold), *splits.inner(fold)):
            assert train.max() < test.min()
            assert len(set(problem.y[test])) == 2


def test_a_cautious_split_that_cannot_be_made_leaves_a_warning():
    blank = dated(walk)
    blank.loc[::2, "k"] = pd.NaT
    # One class gives way to the other for good, so no period has both but one.
    ended = dated(walk).assign(y=np.where(np.arange(900) < 600, "old", "new"))
    for frame, cause in [(blank, "blank in 50%"), (ended, "needs every class")]:
        _, problem = settle(frame)
        assert problem.times is None
        assert cause in problem.notes[0].text


@pytest.mark.parametrize(
    ("options", "message"),
    [({"split": "time"}, "only be 'random'"), ({"split": "random", "group": "k"}, "combined")],
)
def test_a_wrong_split_is_refused(options, message):
    with pytest.raises(automl.InputError, match=message):
        TableOptions(**options)


def test_both_figures_are_at_the_top_and_are_what_each_option_gives(tmp_path):
    frame = stores(label=int, rows=2000).assign(x=lambda f: f.x.to_numpy()[::-1])
    new = automl.run(frame, "y", out=tmp_path, **QUICK)
    for report, end in [("report.md", "| "), ("report.html", "</header>")]:
        text = (tmp_path / report).read_text("utf-8")
        assert "for a known one" in text[: text.index(end)]
    assert "more rows" not in repr(new)
    assert "--split random" in new.conclusion()[2]
    known = automl.run(frame, "y", out=tmp_path, split="random", **QUICK)
    scores = [results.leaderboard.score[0] for results in (new, known)]
    assert figures(new.warnings[0]) == pytest.approx(scores, rel=0.1)
    assert figures(known.warnings[0]) == figures(new.warnings[0])
    assert automl.load(tmp_path).predict(frame) == pytest.approx(frame.y, abs=6)


def test_a_baseline_keeps_its_split(tmp_path, monkeypatch):
    patients().to_csv(table := tmp_path / "table.csv", index=False)
    path = tmp_path / "baseline.json"
    automl.run(table, "y", out=tmp_path / "run", save_baseline=path, outer_folds=2, **QUICK)
    assert json.loads(path.read_text())["tables"]["table"]["split"] == {"groups": ["k"]}
    monkeypatch.delattr("automl.running.experiment.choose_split")
    assert automl.check(path, timings="skip", jobs=1, progress=False).passed
