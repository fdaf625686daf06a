"""Text columns, from their type to a saved model."""

import json
import pickle
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.sparse import random_array
from sklearn.linear_model import Ridge

import automl
from automl.cli.app import invoke
from automl.metrics import automl_metrics
from automl.preprocessing import ngrams, stage, text
from automl.preprocessing.stage import FeatureStage
from automl.splits import folds
from automl.splits.folds import SearchData, SplitFolds
from automl.splits.splitter import make_splits
from automl.tables.loading import load_problem, read_table
from automl.tables.options import TableOptions

FILLER = [a + b + c for a in "bdfgklmnp" for b in "aeiou" for c in ("t", "sh", "rn", "x")]
SECRET = "Zebediah"


def reviews(n=400, seed=0, words=("superb", "awful"), filler=FILLER, space=" "):
    """One word of each review adds 3 to the target, or does not."""
    random = np.random.default_rng(seed)
    is_good, price = random.random(n) < 0.5, random.normal(size=n)
    said = [
        space.join([*random.choice(filler, 4), words[not good], *random.choice(filler, 4)])
        for good in is_good.tolist()
    ]
    y = 3 * is_good + 0.5 * price + random.normal(0, 0.1, n)
    return pd.DataFrame({"said": said, "price": price}), y


def titles(n=400):
    random = np.random.default_rng(9)
    return [f"{random.choice(FILLER[:8])} {random.choice(FILLER[8:16])}" for _ in range(n)]


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def field_of(cells, name="column", **options):
    frame = pd.DataFrame({name: cells, "other": np.arange(len(cells)) % 7})
    return read_table(frame, TableOptions(**options)).typed_columns[name].field


def fold_of(X, y):
    problem = load_problem(X.assign(y=y), TableOptions(target="y", task="regression"))
    return automl.Fold(problem.table, problem.y, "regression")


def problem_and_splits(X, y):
    [metric] = (each for each in automl_metrics() if each.name == "rmse")
    problem = load_problem(X.assign(y=y), TableOptions(target="y"))
    splits = make_splits(problem, outer_folds=3, inner_folds=3, repeats=1, seed=0, metric=metric)
    return problem, splits


def test_sentences_are_text_and_titles_are_categories_too():
    assert field_of(reviews()[0]["said"]).levels == ()
    field = field_of(titles())
    assert field.kind == "text"
    assert len(field.levels) > 50
    assert field_of([f"{a} {b}".title() for a in FILLER[:12] for b in FILLER[12:24]]) is None
    assert field_of(titles(), types={"column": "categorical"}).kind == "categorical"
    assert field_of(["ab", "cd"] * 10, types={"column": "text"}).kind == "text"


@pytest.mark.parametrize("repeats", [1, 5])
@pytest.mark.parametrize(
    "make",
    [
        lambda n: str(uuid.uuid5(uuid.NAMESPACE_OID, str(n))),
        lambda n: uuid.uuid5(uuid.NAMESPACE_OID, str(n)).hex,
        lambda n: f"4{n:03} 1111 {n:04} 9010",
        lambda n: f"AB{n % 9} {n}XY",
        lambda n: f"Store number {n}",
        lambda n: f"user{n}@example.org",
    ],
)
def test_ids_hashes_and_codes_are_not_text(make, repeats):
    field = field_of([make(n) for n in range(100)] * repeats)
    assert field is None if repeats == 1 else field.kind == "categorical"


def test_without_detection_columns_are_typed_as_older_baselines_expect():
    assert field_of(reviews()[0]["said"], detect_text=False) is None
    assert field_of(titles(), detect_text=False).kind == "categorical"


def test_cross_fitted_scores_are_those_of_ridge_regressions(monkeypatch):
    monkeypatch.setattr(text, "_PENALTIES", (2.0,))
    random = np.random.default_rng(0)
    X = random_array((120, 30), density=0.2, rng=random, format="csr", dtype=np.float32)
    y = (X @ random.normal(size=(30, 2)) + random.normal(size=(120, 2))).astype(np.float32)
    parts, weights = np.arange(120) % 4, random.uniform(0.2, 2, 120)
    [(coef, scores)] = text._CrossFit(parts, weights).fit([X], y, 25)
    dense, weights = X.toarray(), weights / weights.mean()
    fits = [Ridge(2.0).fit(dense[parts != k], y[parts != k], weights[parts != k]) for k in range(4)]
    np.testing.assert_allclose(coef, np.mean([fit.coef_.T for fit in fits], axis=0), atol=1e-3)
    for k, fit in enumerate(fits):
        differences = scores[parts == k] - fit.predict(dense[parts == k])
        assert np.ptp(differences, axis=0).max() < 1e-3


@pytest.mark.parametrize("max_rows", [1_000, 200])
def test_training_rows_are_not_told_their_own_target(monkeypatch, max_rows):
    monkeypatch.setattr(text, "_MAX_ROWS", max_rows)
    X, y = reviews()
    noise = np.random.default_rng(1).normal(size=len(y))
    train = fold_of(X, y + noise)
    learnt, table = FeatureStage.learn(train, np.arange(len(y)))
    score = [column.name for column in table.columns].index("said (score 1)")
    assert np.corrcoef(table.column(score), y)[0, 1] > 0.7
    in_sample = learnt.apply(train.table).column(score)
    assert np.corrcoef(table.column(score), noise)[0, 1] < 0.1
    assert np.corrcoef(in_sample - table.column(score), noise)[0, 1] > 0.2


def test_rows_of_one_group_are_left_out_together():
    X, _ = reviews(100)
    groups = np.arange(400) % 100
    train = fold_of(X.iloc[groups], np.random.default_rng(1).normal(size=100)[groups])
    assert FeatureStage.learn(train, np.arange(400))[0].steps
    assert not FeatureStage.learn(train, groups)[0].steps


def test_text_is_learnt_from_a_few_large_groups():
    model = automl.AutoRegressor(algorithms=["ridge"], trials=1, folds=3)
    model.fit(*reviews(), groups=np.arange(400) % 3)
    assert rmse(model, *reviews(seed=1)) < 0.4


def test_a_table_that_is_moved_to_disk_keeps_its_text(monkeypatch):
    monkeypatch.setattr(folds, "_MIN_BYTES_ON_DISK", 0)
    problem, splits = problem_and_splits(*reviews())
    assert SplitFolds(SearchData.of(problem, splits).on_disk(), 0).features(0).stage.steps


@pytest.mark.parametrize("seed", range(3))
def test_text_without_signal_changes_no_prediction(seed):
    X, y = reviews(seed=seed)
    X["said"] = X["said"].to_numpy()[::-1]
    with_text, without = (automl.Regressor().fit(part, y) for part in (X, X[["price"]]))
    np.testing.assert_array_equal(with_text.predict(X), without.predict(X))
    assert np.ptp(automl.Regressor("ridge").fit(X[["said"]], y).predict(X)) == 0


@pytest.mark.parametrize(
    ("words", "filler"),
    [
        (("很好", "不好"), list("这个产品我们今天收到了包装快递颜色大小很不")),
        (("おいしい", "まずい"), ["この", "りょうり", "は", "とても", "ラーメン", "店", "でした"]),
        (("ดีมาก", "แย่มาก"), ["อาหาร", "ร้าน", "นี้", "บริการ", "วันนี้", "ราคา", "และ"]),
    ],
)
def test_scripts_without_spaces_are_learnt(words, filler):
    train, test = (reviews(300, seed, words, filler, "") for seed in (0, 1))
    assert rmse(automl.Regressor("ridge").fit(*train), *test) < 0.5


def test_empty_missing_and_huge_cells_and_single_rows_are_fine():
    X, y = reviews()
    X["said"] = X["said"].astype(object)
    X.loc[:6, "said"] = [None, "", "  ", "n/a", "...", "superb " * 200_000, "cut short \ud83d"]
    model = automl.Regressor("ridge").fit(X, y)
    together = model.predict(X[:8])
    assert np.isfinite(together).all()
    np.testing.assert_allclose([model.predict(X[n : n + 1])[0] for n in range(8)], together)
    assert np.isfinite(model.predict(X.assign(said=np.nan))).all()


@pytest.mark.parametrize("algorithm", ["xgb_style", "ridge"])
def test_a_single_estimator_credits_saves_and_pickles_its_text(algorithm, tmp_path):
    (X, y), (new, truth) = reviews(), reviews(seed=1)
    X["title"], new["title"] = titles(), "a title that training never saw"
    X.loc[0, ["said", "title"]] = f"{SECRET} wrote this", f"{SECRET} herself"
    model = automl.Classifier(algorithm).fit(X, np.digitize(y, [1.5, 3]))
    assert model.score(new, np.digitize(truth, [1.5, 3])) > 0.85
    assert model.feature_importances_.shape == (3,)
    assert model.feature_importances_[0] > 1.5 * model.feature_importances_[2]
    assert [each.name for each in model._model.stages[0].steps[0].encoders] == ["said"]
    assert algorithm != "ridge" or model.coef_.shape == (3, 3)
    model.save(tmp_path)
    for copy in (automl.load(tmp_path), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy.predict_proba(new), model.predict_proba(new), rtol=1e-6)
    files = [file.read_bytes() for file in tmp_path.glob("*/*")]
    assert not any(SECRET.lower().encode() in file.lower() for file in files)
    [rare] = ngrams.count_ngrams(pa.array([SECRET]), False).indices
    assert rare not in model._model.stages[0].steps[0].encoders[0].buckets


def test_a_streamed_fit_says_that_it_leaves_text_out(tmp_path):
    X, y = reviews()
    X.assign(y=y).to_csv(tmp_path / "rows.csv", index=False)
    with pytest.warns(UserWarning, match="'said' is left out: words are not learnt"):
        model = automl.Regressor("ridge").fit(tmp_path / "rows.csv", "y")
    assert list(model.feature_names_in_) == ["price"]


def test_a_search_tokenises_once_and_learns_and_runs_each_stage_once(monkeypatch):
    calls = []

    def spy(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: calls.append(name) or real(*args))

    spy(ngrams, "count_ngrams")
    spy(text, "_learn_column")
    model = automl.AutoRegressor(algorithms=["ridge", "xgb_style", "ensemble"], trials=2, folds=3)
    model.fit(*reviews())
    assert sorted(calls) == ["_learn_column"] * 3 + ["count_ngrams"]
    assert len({m.stage for graph in model._graphs.values() for m in graph.members}) == 3
    calls.clear()
    spy(stage.FeatureStage, "apply")
    assert rmse(model, *reviews(seed=1)) < 0.4
    assert sorted(calls) == ["apply"] * 3 + ["count_ngrams"]


def test_validation_and_test_rows_do_not_shape_a_folds_stage():
    X, y = reviews()
    problem, splits = problem_and_splits(X, y)
    others = np.delete(np.arange(len(y)), splits.inner(0)[0][0])
    X.loc[others, "said"] += " and some more words"
    y[others] = 0
    changed = load_problem(X.assign(y=y), TableOptions(target="y"))
    data = [SearchData.of(each, splits) for each in (problem, changed)]
    sent = SearchData.from_arrays(data[1].to_arrays())
    before, after = (SplitFolds(each, 0).features(0).train for each in (data[0], sent))
    assert type(after) is automl.Table
    assert after.n_columns > 2
    np.testing.assert_array_equal(before.dense(), after.dense())


def test_a_run_scores_explains_saves_and_gates_text(tmp_path, capsys):
    (X, y), (new, truth) = reviews(), reviews(seed=1)
    order = np.argsort(y)  # the order in which strings first appear is no leak
    X.assign(y=y).iloc[order].to_csv(file := tmp_path / "rows.csv", index=False)
    new.to_csv(tmp_path / "new.csv", index=False)
    results = automl.run(
        file, target="y", algorithms=["ridge"], trials=1, folds=2, outer_folds=2, repeats=1,
        jobs=1, out=tmp_path / "run", save_baseline=tmp_path / "baseline.json", progress=False,
    )  # fmt: skip
    assert not results.records.datasets[0].leaks
    importances = results.records.diagnostics.importances
    assert importances["said"][0] > importances["price"][0] > 0.1
    assert rmse(automl.load(tmp_path / "run"), tmp_path / "new.csv", truth) < 0.5
    assert automl.check(tmp_path / "baseline.json", timings="skip", jobs=1, progress=False).passed
    capsys.readouterr()
    assert not invoke(["inspect", str(file), "--json"])
    assert json.loads(capsys.readouterr().out)["columns"][0]["type"] == "text"
