import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

from automl import Column, Fold, Objective, Table
from automl.contract import table as cells
from automl.contract.fold import CacheLimit, Stopwatch

MATRIX = np.array([[1, 0], [2.5, 1], [np.nan, 0], [0, np.nan], [7, 1]])
COLUMNS = (Column("size"), Column("colour", ("red", "blue")))
STORAGES = [
    cells.MatrixCells(MATRIX),
    cells.SelectedCells(MATRIX[::-1], np.arange(5)[::-1]),
    cells.ColumnCells(list(MATRIX.T)),
    cells.SparseCells(sparse.csc_array(MATRIX)),
    cells.StreamedCells(lambda: map(cells.MatrixCells, [MATRIX[:3], MATRIX[3:]]), 5),
]


@pytest.mark.parametrize("storage", STORAGES, ids=lambda storage: type(storage).__name__)
def test_every_storage_shows_the_same_table(storage):
    table, rows = Table(COLUMNS, storage), np.array([4, 0, 0, 2])
    np.testing.assert_array_equal(table.dense(), MATRIX)
    np.testing.assert_array_equal(table.sparse().toarray(), MATRIX)
    np.testing.assert_array_equal(table.column(1), MATRIX[:, 1])
    np.testing.assert_array_equal(table.take(rows).dense(), MATRIX[rows])
    np.testing.assert_array_equal(np.vstack([c.dense() for c in table.chunks(2)]), MATRIX)
    assert table.to_frame().colour.dropna().tolist() == ["red", "blue", "red", "blue"]


def test_a_fit_is_charged_for_cached_values_whoever_made_them(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    fold = Fold(Table.from_array(MATRIX), np.zeros(5), "regression")

    def work(seconds):
        now[0] += seconds

    def fit():
        fold.cached("gram", lambda: (fold.cached("columns", lambda: work(100)), work(10)))
        fold.cached("columns", lambda: work(100))
        work(1)

    for _ in range(2):
        with (stopwatch := Stopwatch()).running():
            fit()
        assert stopwatch.seconds == 111
    assert now[0] == 112


def test_held_out_rows_keep_class_shares_and_spare_rare_classes():
    target = np.repeat([0, 1, 2], [70, 30, 2]).astype(np.int32)
    fold = Fold(Table.from_array(np.zeros((102, 1))), target, "multiclass", 3)
    assert np.bincount(target[fold.held_out_rows(seed=0)], minlength=3).tolist() == [7, 3, 0]


class TestCacheLimit:
    @pytest.fixture(autouse=True)
    def setup(self):
        self.made, self.limit = [], CacheLimit(2500)
        self.fold = Fold(Table.from_array(np.zeros((500, 2))), np.zeros(500), "regression")

    def fit(self, keys, make=lambda: np.zeros(1000, np.uint8)):
        with self.limit.fitting():
            return [self.fold.cached(k, lambda k=k: self.made.append(k) or make()) for k in keys]

    def test_the_least_recently_used_value_is_freed_and_made_again(self):
        b = weakref.ref(self.fit("b")[0])
        for key in "abac":
            self.fit(key)
        assert b() is None
        for key in "acb":
            self.fit(key)
        assert "".join(self.made) == "bacb"

    def test_a_fit_keeps_all_that_it_uses(self):
        self.fit("abcdabcd")
        assert "".join(self.made) == "abcd"

    def test_arrays_count_inside_objects_and_behind_views(self):
        for key in "aba":
            self.fit(key, lambda: SimpleNamespace(parts=[{"x": np.zeros(200)[:1]}]))
        assert "".join(self.made) == "aba"

    def test_the_folds_own_arrays_do_not_count(self):
        for key in "aba":
            self.fit(key, lambda: (self.fold, self.fold.table.dense()[:, 0], np.zeros(1)))
        assert "".join(self.made) == "ab"


@pytest.mark.parametrize("quantile", [0.001, 0.25, 0.5, 0.9])
def test_the_best_constant_is_numpys_quantile(quantile):
    objective, rng = Objective("quantile", quantile), np.random.default_rng(0)
    for target in map(rng.standard_normal, range(1, 41)):
        expected = np.quantile(target, quantile, method="averaged_inverted_cdf")
        assert objective.best_constant(target, None) == expected
