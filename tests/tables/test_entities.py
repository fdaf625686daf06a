from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from automl.registry import load_registry
from automl.search.splits import make_splits
from automl.tables.loading import load_problem
from automl.tables.problem import TableOptions

random = np.random.default_rng(0)
WHO = np.arange(600) // 3
VISITS = pd.DataFrame({"x": random.normal(size=600), "y": random.integers(2, size=200)[WHO]})


def load(frame, **options):
    return load_problem(frame, TableOptions(target="y", **options))


def split(problem):
    metric = load_registry().metrics["roc_auc"]
    return make_splits(problem, outer_folds=3, inner_folds=2, repeats=1, seed=0, metric=metric)


def stays_together(labels, splits):
    pairs = [pair for fold in range(3) for pair in (splits.outer(fold), *splits.inner(fold))]
    return not any(set(labels[train]) & set(labels[test]) for train, test in pairs)


@pytest.mark.parametrize("name", ["patient_id", "customerID", "Subject", "Client No."])
@pytest.mark.parametrize("ids", [WHO * 7, [f"P{n}" for n in WHO]], ids=["numbers", "text"])
def test_a_repeated_id_is_a_group_and_no_feature(name, ids, save):
    problem = load(save(VISITS.assign(**{name: ids}).to_csv(index=False)))
    assert problem.schema.inputs == ("x",)
    assert any(f"same {name!r} stay on one side" in note.text for note in problem.notes)
    assert stays_together(WHO, split(problem))


def test_identical_rows_of_different_ids_stay_together_too():
    frame = VISITS.assign(patient_id=WHO)
    frame.loc[300:, "x"] = frame.x[:300].to_numpy()
    problem = load(frame)
    assert stays_together(WHO, split(problem))
    assert stays_together(frame.x.to_numpy(), split(problem))
    assert not stays_together(frame.x.to_numpy(), split(replace(problem, groups_inferred=False)))


def test_ids_win_where_identical_rows_would_link_them_all():
    splits = split(load(VISITS.assign(patient_id=WHO, x=random.permutation(WHO) / 7)))
    assert stays_together(WHO, splits)
    assert "link too many groups" in splits.notes[0].text


def test_nested_ids_are_joined_and_crossed_ones_are_warned_of():
    frame = VISITS.assign(patient_id=WHO, household_id=WHO // 2, item_id=random.permutation(WHO))
    problem = load(frame)
    assert stays_together(WHO // 2, split(problem))
    assert any("'item_id' may fall on both sides" in note.text for note in problem.notes)


def test_blank_ids_are_no_group_and_one_busy_id_changes_nothing():
    groups = load(VISITS.assign(user_id=np.where(WHO < 100, WHO.clip(9), np.nan))).groups
    assert len(set(groups[:30])) == 1
    assert len(set(groups[300:])) == 300


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"store_id": WHO // 5}, {}),
        ({"patient_id": np.arange(600)}, {}),
        ({"weight": WHO}, {}),
        ({"patient_id": WHO}, {"types": {"patient_id": "categorical"}}),
        ({"patient_id": WHO}, {"drop": ("patient_id",)}),
        ({"patient_id": WHO}, {"time": "x"}),
    ],
)
def test_otherwise_there_are_no_groups(columns, options):
    assert load(VISITS.assign(**columns), **options).groups is None
