"""From an untidy file to a saved model of every built-in algorithm, and on to new rows."""

import contextlib
import io
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import automl
from automl.cli.app import invoke
from tests.estimators.built_in import ALGORITHMS, LINEAR

ODD_NAMES = ["mass [kg]", "a,b:c", "km/h", "温度", "<b>x</b>", "=1+1"]
QUICK = ("--trials", "1", "--folds", "2", "--jobs", "1")


def command(*arguments):
    """The exit status, and all that was printed."""
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        status = invoke([str(argument) for argument in arguments])
    return status, " ".join(printed.getvalue().split())


def fit(tmp_path, target, **options):
    """Fit the baseline to a file with this target, and give its model and what was printed."""
    x = np.random.default_rng(0).normal(size=len(target))
    file = tmp_path / "table.csv"
    pd.DataFrame({"x": x, "y": target}).to_csv(file, index=False)
    flags = [part for name, value in options.items() for part in (f"--{name}", value)]
    status, printed = command(
        "fit",
        file,
        "--target",
        "y",
        "--algorithms",
        "baseline",
        "--out",
        tmp_path / "run",
        *QUICK,
        *flags,
    )
    assert status == 0, printed
    return automl.load(tmp_path / "run"), printed


def untidy_table():
    """Sorted by class, which follows from `severity`, `smoker` and `visits`."""
    generator = np.random.default_rng(0)
    table = pd.DataFrame(generator.normal(size=(240, 6)).round(3), columns=ODD_NAMES)
    table["severity"] = generator.choice(["None", "Mild", "Severe"], 240)
    table["smoker"] = generator.choice(["Yes", "yes ", "YES", "No", "No", "no"], 240)
    table["visits"] = generator.integers(20, 60, 240)
    table["dose"] = ["", "?", "n/a", *map(str, generator.random(237).round(2))]
    risk = 2 * (table["severity"] == "None") + table["smoker"].str.contains("y|Y")
    table["outcome"] = np.where(risk + table["visits"] / 20 > 3.4, "=ill", "well")
    table = table.sort_values("outcome", ignore_index=True)
    table.loc[[5, 50, 200], "outcome"] = ""
    return table.assign(row=range(1, 241), id=[f"P-{n:05x}" for n in generator.permutation(240)])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The folder of a run, moved after it was written, with the table and what was printed."""
    folder = tmp_path_factory.mktemp("untidy")
    untidy_table().to_csv(folder / "table.csv", index=False)
    status, printed = command(
        *("run", folder / "table.csv", "--target", "outcome", "--out", folder / "first", *QUICK),
        *("--outer-folds", 2, "--repeats", 1, "--algorithms", ",".join(ALGORITHMS)),
    )
    assert status == 0, printed
    (folder / "printed.txt").write_text(printed, encoding="utf-8")
    return shutil.move(folder / "first", folder / "moved")


@pytest.fixture(params=ALGORITHMS)
def model(request, run):
    return automl.load(run, request.param)  # without trust, so none of them is a pickle


@pytest.fixture
def rows():
    return untidy_table().iloc[::12]


def test_the_untidy_columns_are_typed_and_the_run_says_what_it_left_out(run):
    columns = {column.name: column.levels for column in automl.load(run).schema.columns}
    assert list(columns) == [*ODD_NAMES, "severity", "smoker", "visits", "dose"]
    assert (columns["severity"], columns["dose"]) == (("Mild", "None", "Severe"), ())
    assert len(columns["smoker"]) == 2
    printed = (run.parent / "printed.txt").read_text(encoding="utf-8")
    assert all(words in printed for words in ("'row'", "'id'", "3 rows"))


def test_odd_names_stay_plain_text_in_every_output(run):
    page = (run / "report.html").read_text(encoding="utf-8")
    assert "<b>x</b>" not in page
    assert all(name in page for name in ("&lt;b&gt;x&lt;/b&gt;", "mass [kg]", "温度", "=1+1"))
    assert "<b>x</b>" not in (run / "report.md").read_text(encoding="utf-8")
    out = run.parent / "scored.csv"
    keep = [part for name in ODD_NAMES for part in ("--keep", name)]
    assert command("predict", run, run.parent / "table.csv", "--out", out, *keep)[0] == 0
    scored = pd.read_csv(out)
    assert list(scored)[:7] == [*ODD_NAMES[:5], "'=1+1", "prediction"]
    assert (len(scored), set(scored["prediction"])) == (240, {"'=ill", "well"})


def test_each_model_has_learnt_and_reads_a_file_as_it_reads_a_frame(model, run):
    table = untidy_table()
    least = 0.4 if model.winner == "baseline" else 0.85
    assert np.mean(model.predict(table) == table["outcome"]) > least
    from_file = model.predict_proba(run.parent / "table.csv")
    np.testing.assert_allclose(from_file, model.predict_proba(table), rtol=1e-12)


def test_a_row_alone_is_scored_as_in_a_batch(model, rows):
    alone = [model.predict_proba(rows.iloc[[position]])[0] for position in range(len(rows))]
    np.testing.assert_allclose(alone, model.predict_proba(rows), rtol=1e-12)


def test_order_extra_columns_and_an_absent_target_change_nothing(model, rows):
    changed = rows.iloc[:, ::-1].drop(columns=["outcome", "id", "row"]).assign(extra="new")
    np.testing.assert_array_equal(model.predict_proba(changed), model.predict_proba(rows))


def test_spellings_of_a_level_are_scored_alike(model, rows):
    scores = [model.predict_proba(rows.assign(smoker=word)) for word in ("Yes", "yes ", " yES")]
    assert (scores[0] == scores[1]).all() and (scores[0] == scores[2]).all()


def test_an_absent_column_is_named(model, rows):
    with pytest.raises(automl.InputError, match="'km/h'"):
        model.predict(rows.drop(columns="km/h"))


def test_an_unseen_level_and_a_first_blank_are_missing_not_zero_and_are_counted(model, rows):
    counts, rows = Counter(), rows[:5]
    unseen = model.predict_proba(rows.assign(severity="Grave", visits=None), counts=counts)
    assert counts["unseen levels in 'severity'"] == counts["missing values in 'visits'"] == 5
    assert np.isfinite(unseen).all()
    missing = model.predict_proba(rows.assign(severity=None, visits=np.nan))
    np.testing.assert_array_equal(unseen, missing)
    given = model.schema.apply(rows.assign(severity="Grave", visits=None)).to_frame()
    assert given[["severity", "visits"]].isna().all(axis=None)
    if model.winner in LINEAR:  # a tree may send missing values the way that 0 goes
        assert (unseen != model.predict_proba(rows.assign(severity=None, visits=0))).any()


def test_unseen_levels_are_reported_unasked(run, rows):
    with pytest.warns(UserWarning, match="5 unseen levels in 'severity'"):
        automl.load(run).predict(rows[:5].assign(severity="Grave"))
    with pytest.raises(automl.InputError, match="20 of its 20 values here are others"):
        automl.load(run).predict(rows.assign(severity="Grave"))


def test_new_levels_of_a_nearly_empty_column_do_not_stop_the_other_rows():
    def table(*cars):
        return pd.DataFrame({"age": np.arange(600.0)}).assign(car=pd.Series(cars))

    model = automl.Regressor("ridge").fit(table("van", "van", "coupe", "coupe"), np.arange(600.0))
    with pytest.warns(UserWarning, match="8 of its 10 values here are others"):
        assert np.isfinite(model.predict(table("van", "van", *["scooter"] * 8))).all()
    for recoded in (["VN"] * 8, ["van"] + ["VN"] * 30):
        with pytest.raises(automl.InputError, match="values here are others"):
            model.predict(table(*recoded))


def test_rows_come_back_in_the_frames_order_and_the_frame_is_unchanged(model):
    table = untidy_table()
    frame = table.loc[[10, 5, 7]]
    before = frame.copy()
    expected = model.predict_proba(table)[[10, 5, 7]]
    np.testing.assert_allclose(model.predict_proba(frame), expected, rtol=1e-12)
    pd.testing.assert_frame_equal(frame, before)


def test_a_class_of_two_rows_is_kept_by_every_model(tmp_path):
    labels = np.repeat(["a", "b", "c"], [10, 10, 2])
    table = pd.DataFrame({"x": np.arange(22) * 7 % 10 + 20.5 * np.unique_inverse(labels)[1]})
    options = {"trials": 1, "folds": 5, "outer_folds": 5, "repeats": 1, "jobs": 1}
    found = automl.run(
        table.assign(y=labels), target="y", algorithms=ALGORITHMS, out=tmp_path, **options
    )
    assert set(found.leaderboard["algorithm"]) >= set(ALGORITHMS)
    assert np.isfinite(found.leaderboard["score"]).all()
    for algorithm in ALGORITHMS:
        model = automl.load(tmp_path, algorithm)
        probabilities = model.predict_proba(table)
        assert model.classes_.tolist() == ["a", "b", "c"]
        np.testing.assert_allclose(probabilities.sum(axis=1), 1)
        assert probabilities[20:, 2].min() > 0
        if algorithm != "baseline":
            assert probabilities[:20].argmax(axis=1).tolist() == [0] * 10 + [1] * 10


@pytest.mark.parametrize(("options", "positive"), [({}, "fraud"), ({"positive": "ok"}, "ok")])
def test_the_positive_class_is_printed_saved_and_can_be_set(tmp_path, options, positive):
    model, printed = fit(tmp_path, ["fraud"] * 20 + ["ok"] * 80, metric="f1", **options)
    assert f"positive class is '{positive}'" in printed
    assert model.classes_[-1] == positive
    assert model.predict_proba([[0]])[0, -1] == pytest.approx({"fraud": 0.2, "ok": 0.8}[positive])
    # A constant has an F1 above 0 only if it flags every row.
    assert model.predict([[0]]).tolist() == [positive]


def test_a_guessed_task_has_its_reason(tmp_path):
    model, printed = fit(tmp_path, [1, 2, 3, 4, 5, 5] * 20)
    assert model.target.task == "multiclass"
    assert model.target.reason in printed
    assert repr(model.predict([[0]]).tolist()) == "[5]"


@pytest.mark.parametrize("options", [{"metric": "mae"}, {"task": "regression"}], ids=str)
def test_a_stated_task_or_metric_wins(tmp_path, options):
    model, _ = fit(tmp_path, [1, 2, 3, 4, 5, 6] * 20, **options)
    assert model.predict([[0]]) == pytest.approx(3.5)


def test_whole_prices_are_a_regression_and_an_infinite_one_is_left_out(tmp_path):
    model, printed = fit(tmp_path, [*range(1000, 9000, 100), np.inf, np.nan])
    assert "2 rows" in printed
    assert model.predict([[0]]) == pytest.approx(4950)


@pytest.mark.parametrize(("rare", "common"), [(False, True), ("1", "01")])
def test_labels_are_predicted_as_they_were_written(tmp_path, rare, common):
    model, _ = fit(tmp_path, [rare, common, common] * 20)
    assert set(map(repr, model.classes_.tolist())) == {repr(rare), repr(common)}
    printed = command("predict", tmp_path / "run", tmp_path / "table.csv")[1]
    assert printed.split()[1].startswith(f"{common},")


def test_a_leak_is_named_at_the_top_of_the_report(tmp_path):
    table = pd.DataFrame({"y": ["yes", "no"] * 40, "state": ["gone", "here"] * 40})
    table["x"] = np.random.default_rng(0).normal(size=80)
    automl.fit(table, target="y", algorithms=["baseline"], jobs=1, out=tmp_path)
    report = (tmp_path / "report.md").read_text(encoding="utf-8")
    top = report[: report.index("| ")]
    assert "state" in top and "leak" in top


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y\n" + "".join(f"{n * n}.5,{n}.1\n" for n in range(6)), "6 rows, too few for 10 folds"),
        ("x,y\n" + "".join(f"{n}.5,a\n" for n in range(30)), "only one class"),
        ("", "empty"),
        ("a,a,y\n1,2,x\n3,4,z\n", "'a' is used twice"),
    ],
    ids=["few rows", "one class", "empty", "a name twice"],
)
def test_a_hopeless_table_is_refused_before_any_work(tmp_path, text, cause):
    file, out = tmp_path / "table.csv", tmp_path / "run"
    file.write_text(text)
    status, printed = command("run", file, "--target", "y", "--folds", 10, "--out", out)
    assert (status, out.exists()) == (2, False)
    assert cause in printed
