"""A large table is narrowed and mapped, and is otherwise the same table."""

import mmap

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import automl
from automl.contract import table as cells
from automl.execution import resources
from automl.tables import storage
from automl.tables.loading import load_problem
from automl.tables.options import TableOptions
from tests.running.toys import line_table, toy_run

NORMAL = np.random.default_rng(0).normal(size=30_000)


@pytest.fixture
def all_large(monkeypatch):
    monkeypatch.setattr(storage, "LARGE_CELLS", 1)
    monkeypatch.setattr("automl.tables.io.parquet._CELLS_READ_AT_ONCE", 1000)


@pytest.mark.parametrize(
    ("column", "fits"),
    [
        (170 + 10 * NORMAL, True),
        (np.where(NORMAL > 0, np.nan, NORMAL.round(1)), True),
        (np.full(9, np.nan), True),
        (np.arange(30_000, dtype=np.uint64), True),
        (1.7e9 + 1e4 * NORMAL, False),
        (1e-50 * NORMAL, False),
        (np.append(NORMAL, [0, 1e60]), False),
        (np.append(np.arange(30_000.0), [0, 2**24 + 1]), False),
    ],
)
def test_which_columns_fit_float32(column, fits):
    assert storage.fits_float32([column[:0], *np.array_split(column, 2)]) == fits


@pytest.mark.parametrize("has_fine_column", [False, True])
def test_a_large_parquet_file_gives_the_same_table(tmp_path, request, has_fine_column):
    random = np.random.default_rng(0)
    frame = line_table(500).assign(
        count=random.integers(9, size=500),
        gaps=pd.array([None, 3, 4, 5, 1] * 100, "Int64"),
        label=random.choice(["p", "q", "r"], 500),
        w=random.random(500),
        shop=2.0**40 + random.integers(50, size=500),
        fine=(2**40 + random.integers(50, size=500)) * has_fine_column,
    )
    frame.loc[::7, "c"] = np.nan
    frame.to_parquet(path := tmp_path / "table.parquet", row_group_size=200)
    options = TableOptions(target="y", weight="w", group="shop")
    plain = load_problem(path, options)
    request.getfixturevalue("all_large")
    large = load_problem(path, options)
    assert (large.schema.to_json(), large.notes) == (plain.schema.to_json(), plain.notes)
    for name in ("y", "weights", "groups"):
        assert_array_equal(getattr(large, name), getattr(plain, name))
    matrix, expected = storage.row_major(large.table), plain.table.dense()
    assert isinstance(matrix.base, mmap.mmap)
    assert matrix.dtype == (np.float64 if has_fine_column else np.float32)
    storage.release_pages(matrix)
    assert_array_equal(matrix[:, :3], expected[:, :3].astype(np.float32))
    assert_array_equal(matrix[:, 3:], expected[:, 3:])


def test_changes_to_a_users_own_map_are_never_released(tmp_path):
    np.zeros(4096).tofile(tmp_path / "map")
    mapped = np.memmap(tmp_path / "map", float, "c")
    mapped[:] = 1
    storage.release_pages(np.asarray(mapped))
    storage.release_pages(np.ndarray(4096, float, mapped.base))
    assert mapped.all()


def test_only_all_rows_in_their_order_are_not_gathered(monkeypatch):
    monkeypatch.setattr(cells, "_MIN_UNCOPIED_CELLS", 1)
    matrix = np.arange(6.0).reshape(3, 2)
    matrix.flags.writeable = False
    assert cells.SelectedCells(matrix, np.arange(3)).dense() is matrix
    for rows in ([0, 2, 1], [0, 1, 1], [0, 1]):
        assert_array_equal(cells.SelectedCells(matrix, np.array(rows)).dense(), matrix[rows])


def test_a_search_on_a_mapped_table_scores_alike(tmp_path, request):
    line_table().to_parquet(path := tmp_path / "table.parquet")
    options = {"source": path, "function": automl.fit, "trials": 1}
    plain = toy_run(tmp_path / "plain", **options).records.trials[0]
    request.getfixturevalue("all_large")
    large = toy_run(tmp_path / "large", **options).records.trials[0]
    assert large.fold_scores == pytest.approx(plain.fold_scores, rel=1e-4)
    assert large.fold_scores != plain.fold_scores


def test_a_search_on_samples_needs_only_the_memory_to_read(monkeypatch):
    monkeypatch.setattr(resources, "available_memory", lambda: 7 * 10**9)
    resources.require_memory("big", 8 * 10**9, None, reading_copies=0.75)
    with pytest.raises(automl.InputError, match=r"48\.00 GB.*--time-budget"):
        resources.require_memory("big", 8 * 10**9, None)
    with pytest.raises(automl.InputError, match=r"6\.00 GB, and 5\.00 GB"):
        resources.require_memory("big", 8 * 10**9, 5 * 10**9, reading_copies=0.75)
