import mmap

import numpy as np
import pytest

import automl
from automl._utils.progress import Progress
from automl.running.experiment import load_experiments
from automl.running.suite import resolve
from automl.search.study import RunMode
from automl.splits import folds
from tests.running.toys import PLUGIN, line_table

SUITE = f"""
target = "y"
trials = 6
outer-folds = 2
folds = 2
algorithms = ["line", "other_line"]
plugins = ['{PLUGIN}']
replace_spaces = ["other_line"]

[spaces.line]
penalty = {{ low = 1.0, high = 2.0 }}
unused = 7

[spaces.other_line]
unused = {{ choices = [1, 2] }}

[[tables]]
source = "data/first.csv"

[[tables]]
source = "data/first.csv"
name = "again"
metric = "mae"
trials = 2
"""


@pytest.fixture
def suite(tmp_path):
    (tmp_path / "data").mkdir()
    line_table().to_csv(tmp_path / "data" / "first.csv", index=False)
    (tmp_path / "suite.toml").write_text(SUITE)
    return tmp_path / "suite.toml"


def test_a_suite_file_sets_tables_settings_and_spaces(suite, tmp_path):
    results = automl.run(suite, out=tmp_path / "run", jobs=1)
    assert [(d.name, d.metric) for d in results.records.datasets] == [
        ("first", "rmse"),
        ("again", "mae"),
    ]
    trials = results.records.trials
    assert {t.number for t in trials if t.dataset == "again"} == {0, 1}
    line = [t.params for t in trials if t.algorithm == "line"]
    assert all(1 <= params["penalty"] <= 2 and params["unused"] == 7 for params in line)
    assert {tuple(t.params) for t in trials if t.algorithm == "other_line"} == {("unused",)}
    assert set(results.ranking.algorithm) == {"baseline", "line", "other_line"}
    assert not (tmp_path / "run" / "model").exists()


@pytest.mark.parametrize("file", ["a.b.csv", "a.b.csv.gz", "a.b.csv.bz2", "a.b.CSV.ZST"])
def test_a_table_is_named_after_its_file(file, tmp_path):
    (tmp_path / file).touch()
    assert resolve(tmp_path / file, {"target": "y"}).name == "a.b"


def test_the_callers_options_win(suite):
    assert [source.settings.trials for source in resolve(suite, {"trials": 3}).sources] == [3, 3]


def test_the_bundled_suite_gives_its_larger_tables_fewer_trials():
    from automl.running.experiment import load_experiment
    from automl.search.study import RunMode

    request = resolve("leaderboard", {})
    experiments = [load_experiment(s, RunMode.SUITE, request.registry) for s in request.sources]
    assert {(len(e.splits), e.record.inner_folds) for e in experiments} == {(3, 5)}
    trials = {experiment.name: experiment.trials for experiment in experiments}
    assert (trials["penguins"], trials["diamonds"]) == (10, 3)
    [entry] = resolve("diamonds", {"trials": 7}).sources
    assert load_experiment(entry, RunMode.SUITE, request.registry).trials == 7


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("trials = 6", "trails = 6", "Did you mean 'trials'"),
        ("trials = 6", 'trials = "six"', "whole number"),
        ("trials = 6", "trials = ", "not valid TOML"),
        ('name = "again"', "", "Two tables are called 'first'"),
        ("unused = 7", "unusd = 7", "Did you mean 'unused'"),
        ("high = 2.0", "top = 2.0", "range of 'penalty'"),
        ("[spaces.line]", "[spaces.lien]", "Did you mean 'line'"),
        ('first.csv"\nname', 'frist.csv"\nname', "first.csv"),
        ('metric = "mae"', 'target = "z"', "^again: "),
        ('algorithms = ["line", "other_line"]', "algorithms = 3", "algorithms must be"),
        ('target = "y"', 'target = "y"\ndrop = 3', "drop must be"),
    ],
)
def test_a_mistake_in_a_suite_is_named(suite, tmp_path, old, new, message):
    suite.write_text(SUITE.replace(old, new))
    with pytest.raises(automl.InputError, match=message):
        automl.run(suite, out=tmp_path / "run")


def test_a_suite_keeps_large_tables_on_disk(tmp_path, monkeypatch):
    for name in "ab":
        line_table().to_csv(tmp_path / f"{name}.csv", index=False)
    monkeypatch.setenv("TABLES", str(tmp_path))
    (suite := tmp_path / "suite.toml").write_text('folder = "$TABLES"\ntables = ["a.csv", "b.csv"]')
    request = resolve(suite, {"target": "y"})
    held, _ = load_experiments(request, RunMode.SUITE, Progress())
    monkeypatch.setattr(folds, "_MIN_BYTES_ON_DISK", 0)
    mapped, _ = load_experiments(request, RunMode.SUITE, Progress())
    assert isinstance(mapped[0].data.table.dense().base, mmap.mmap)
    np.testing.assert_array_equal(mapped[0].data.table.dense(), held[0].data.table.dense())
    monkeypatch.delenv("TABLES")
    with pytest.raises(automl.InputError, match="Set the environment variable TABLES"):
        resolve(suite, {})
