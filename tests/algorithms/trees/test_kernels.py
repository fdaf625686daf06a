"""Single stages against NumPy."""

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import automl
from automl_algorithms._numba.maths import exp, log, uniform
from automl_algorithms._numba.simd import LANES, load, store
from automl_algorithms._numba.structs import Bytes, Floats, Int32s, Int64s, Struct
from automl_algorithms._numba.threads import ThreadTeam
from automl_algorithms.trees.binning.dataset import build_dataset, cached_dataset
from automl_algorithms.trees.binning.edges import compute_edges
from automl_algorithms.trees.binning.features import FeaturePlan
from automl_algorithms.trees.binning.layout import DENSE, BinnedData
from automl_algorithms.trees.binning.sparse import SparseBinningJob, write_columns
from automl_algorithms.trees.forest import IN_SET, MISSING_RIGHT
from automl_algorithms.trees.histogram import LOOK_AHEAD, add_rows
from automl_algorithms.trees.partition import partition
from tests.algorithms.trees.helpers import as_fold, as_table, fit, mixed_fold

pytestmark = pytest.mark.twin


class Arguments(Struct):
    bins: BinnedData
    column: Bytes
    members: Bytes
    rows: Int32s
    spare: Int32s
    gradients: Int64s
    cells: Int64s
    inputs: Floats
    outputs: Floats


@numba.njit
def run_partition(given, test, count):
    return partition(given.column, test, given.members, given.rows, count, given.spare)


@numba.njit
def run_histogram(given, count):
    add_rows(given.bins, given.gradients, given.rows, count, given.cells)


@numba.njit
def run_maths(given, count):
    for first in range(0, count, LANES):
        inputs, outputs = load(given.inputs + first, LANES), given.outputs + first
        store(outputs, exp(0.0 - inputs))
        store(outputs + count, log(inputs + 1.0))
        store(outputs + 2 * count, uniform(7, first))


def dataset(fold, max_bin=256):
    return build_dataset(fold, None, FeaturePlan.of(fold.table, max_bin), 1)


def test_vector_maths():
    inputs = np.linspace(0, 35, 16_000, dtype=np.float32)
    given = Arguments(inputs=inputs, outputs=np.empty((3, len(inputs)), np.float32))
    run_maths(given, len(inputs))
    powers, logs, draws = given.outputs
    assert_allclose(powers, np.exp(-inputs.astype(float)), rtol=3e-6)
    assert_allclose(logs, np.log((inputs + 1).astype(float)), atol=1e-6)
    assert_allclose(np.sort(draws), np.linspace(0, 1, len(draws)), atol=0.015)
    assert abs(np.corrcoef(draws[1:], draws[:-1])[0, 1]) < 0.03


def test_a_struct_refuses_the_wrong_array():
    for wrong in (np.zeros(4, np.int64), np.zeros(4, np.int32)[::2]):
        with pytest.raises(TypeError, match="rows needs contiguous int32"):
            Arguments(rows=wrong)


@given(arrays(np.float64, st.integers(2, 700), elements=st.floats()), st.integers(2, 256))
def test_a_bin_counts_the_edges_below_a_value(values, max_bin):
    values = np.append(values, [0.0, 1.0])
    data = dataset(as_fold(values, np.zeros(len(values))), max_bin)
    ((_, start, size, *_),) = data.mapper.features.tolist()
    expected = np.searchsorted(data.mapper.lookup[start : start + size], values) + 1
    assert_array_equal(data.bins.columns[0, : len(values)], np.where(np.isnan(values), 0, expected))
    assert data.bins.spans["size"][0] <= max_bin + 1


def test_few_values_get_a_bin_each_and_many_get_equal_shares():
    rng = np.random.default_rng(0)
    few, many = rng.integers(0, 200, 20_000) ** 2.0, rng.lognormal(size=20_000)
    spiked = np.where(rng.random(20_000) < 0.5, 1.0, many)
    edges = compute_edges(
        np.array([few, many, spiked, np.ones(20_000)]), 255, ThreadTeam(capacity=1)
    )
    assert_array_equal(np.searchsorted(edges[0], np.unique(few)), np.arange(200))
    assert np.ptp(np.bincount(np.searchsorted(edges[1], many))) <= 1
    bins = np.searchsorted(edges[2], spiked)
    assert len(edges[2]) > 240 and np.sort(np.bincount(bins))[-2] < 100
    assert edges[3] is None


def test_more_levels_than_a_byte_holds_keep_a_bin_each():
    codes = np.arange(3000.0) % 1000
    data = dataset(as_fold(as_table(codes, {0: 1000}), codes))
    assert np.unique(data.bins.columns[:, :3000], axis=1).shape == (4, 1000)


@pytest.mark.parametrize("test", [0, 100, MISSING_RIGHT + 100, IN_SET])
@pytest.mark.parametrize("count", [0, 5, 16, 1001])
@pytest.mark.parametrize("is_root", [False, True])
def test_partition_is_stable(test, count, is_root):
    rng = np.random.default_rng(count)
    column, members = rng.integers(0, 256, 4000, np.uint8), rng.integers(0, 256, 32, np.uint8)
    order = np.arange(7, 4000) if is_root else rng.permutation(4000)
    rows, bins = order[:count].astype(np.int32), np.arange(256)
    if test == IN_SET:
        sides = np.unpackbits(members, bitorder="little").astype(bool)
    else:
        sides = (
            bins > test if test < MISSING_RIGHT else (bins > test - MISSING_RIGHT + 1) | (bins == 0)
        )
    right = sides[column[rows]]
    given = Arguments(column=column, members=members, rows=rows.copy(), spare=rows.copy())
    assert run_partition(given, test, count) == count - right.sum()
    assert_array_equal(given.rows, np.concatenate([rows[~right], rows[right]]))


def test_histograms_of_plain_paired_and_sparse_features():
    bins, rng = dataset(mixed_fold("regression", 5000)).bins, np.random.default_rng(0)
    assert bins.n_pairs and bins.n_sparse and bins.n_dense > bins.n_pairs
    rows, gradients = np.flatnonzero(rng.random(5000) < 0.7), rng.integers(-(2**35), 2**35, 5000)
    padded = np.append(rows, np.zeros(LOOK_AHEAD)).astype(np.int32)
    expected = np.zeros(bins.n_cells + bins.n_joint_cells, np.int64)
    given = Arguments(bins=bins, rows=padded, gradients=gradients, cells=expected.copy())
    run_histogram(given, len(rows))
    for (first, _, common_bin), column in zip(bins.spans.tolist(), bins.columns, strict=True):
        np.add.at(expected, first + column[rows].astype(int), gradients[rows])
        if common_bin != DENSE:
            expected[first + common_bin] = 0
    assert_array_equal(given.cells, expected)


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize("max_bin", [4, 256])
def test_a_sparse_matrix_gets_the_bins_of_its_dense_twin(form, max_bin):
    rng = np.random.default_rng(0)
    shares = np.array([0, 1, 1, 0.002, 0.02, 0.02, 0.5, 0.998, 0.1, 0.1, 0.3])
    values = rng.normal(size=(900, 11))
    values[:, 2], values[:, 5], values[:, 10] = 7, np.nan, rng.integers(5, size=900)
    values[::9, 8], values[::7, 9] = np.nan, 0
    rows, columns = np.nonzero(rng.random(values.shape) < shares)
    stored = form((values[rows, columns], (rows, columns)), values.shape)
    # Each cell is stored as two halves, and some zeros are stored too.
    matrix = form(
        (stored.data.repeat(2) / 2, stored.indices.repeat(2), stored.indptr * 2), (900, 11)
    )
    names, weights = as_table(values, {10: 5}).columns, (rng.random(700) > 0.1) * 1.0

    def binned(cells):
        train = as_fold(automl.Table.from_array(cells[:700], names), np.zeros(700), weights)
        valid = as_fold(automl.Table.from_array(cells[700:], names), np.zeros(200))
        return build_dataset(train, valid, FeaturePlan.of(train.table, max_bin), 1)

    found, expected = binned(matrix), binned(stored.toarray())
    assert_array_equal(found.mapper.features, expected.mapper.features)
    assert_array_equal(found.mapper.lookup, expected.mapper.lookup)
    features = np.arange(found.bins.n_features)
    job = SparseBinningJob(bins=found.bins, features=features)
    ThreadTeam(capacity=1).run(write_columns, job, len(features))
    for part in (expected.train_rows, expected.valid_rows):
        assert_array_equal(found.bins.columns[:, part], expected.bins.columns[:, part])


@pytest.mark.parametrize("name", ["xgb_style", "gbm", "adaboost", "random_forest"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_wide_sparse_matrix_gives_the_model_of_its_dense_twin(name, n_classes):
    rng = np.random.default_rng(0)
    shares = np.r_[1, 0.6, np.full(148, 0.05)]
    values = rng.normal(size=(3000, 150)) * (rng.random((3000, 150)) < shares)
    values[::50, 3] = np.nan
    target = np.nansum(values[:, :20], axis=1).argsort().argsort() * n_classes // 3000
    weights = (rng.random(3000) > 0.1) * 1.0
    found, expected = (
        automl.Classifier(name, n_estimators=10, n_jobs=2)
        .fit(form(values), target, sample_weight=weights)
        .predict_proba(values)
        for form in (sparse.csr_array, np.asarray)
    )
    assert_array_equal(found, expected)


def test_only_the_columns_that_trees_split_on_are_written():
    matrix = sparse.random_array((2000, 500), density=0.02, format="csr", rng=0)
    train = as_fold(automl.Table.from_array(matrix), matrix[:, [7]].toarray()[:, 0])
    fit("xgb_style", train, n_estimators=2, max_depth=2)
    bins = cached_dataset(train, None, FeaturePlan.of(train.table, 256, 255), 1).bins
    assert np.flatnonzero(bins.columns.any(axis=1)).tolist() == [7]
