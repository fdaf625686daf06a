import json
from collections import Counter
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from automl import InputError
from automl.tables.schema import Schema
from automl.tables.types import fields
from automl.tables.types.inference import Conventions, infer_field
from automl.tables.types.values import as_text, as_values, frame_values


@pytest.fixture
def frame():
    return pd.DataFrame(
        {
            "count": [3, 1, 2, 5],
            "answer": ["Yes", "No", "Yes", "Maybe"],
            "price": ["1.234,5", "2,5", "1.000", None],
            "day": ["31/01/2024", "01/02/2024", None, "02/03/2024 10:00"],
            "member": [True, False, True, True],
            "zip": ["02134", "10001", "02134", "00501"],
            "size": pd.Categorical([1, 2, None, 2]),
            "same": 1.0,
            "nullable": pd.array([1, None, 2, 3]),
            "exact": [Decimal("1.5"), None, Decimal("2"), Decimal("3")],
        }
    )


def test_a_row_alone_reads_as_in_a_batch_also_after_saving(frame):
    schema = Schema.infer_all(frame)
    saved = Schema.from_json(json.loads(json.dumps(schema.to_json())))
    alone = [saved.apply(frame.iloc[[row]]).dense()[0] for row in range(len(frame))]
    np.testing.assert_array_equal(alone, schema.apply(frame).dense())
    assert schema.apply(frame).column(2)[:3].tolist() == [1234.5, 2.5, 1000]
    assert schema.inputs == tuple(frame.columns) == tuple(dict.fromkeys(schema.sources))
    assert len(schema.sources) == len(schema.columns) == 14


def test_columns_are_found_by_name_and_rows_keep_their_order(frame):
    schema = Schema.infer_all(frame)
    other = frame.iloc[[2, 0, 1], ::-1].set_axis([10, 5, 7]).rename(columns={"zip": "ZIP "})
    other["extra"] = "x"
    before = other.copy()
    np.testing.assert_array_equal(
        schema.apply(other).dense(), schema.apply(frame).dense()[[2, 0, 1]]
    )
    pd.testing.assert_frame_equal(other, before)
    with pytest.raises(InputError, match="model needs: 'price'"):
        schema.apply(frame.drop(columns="price"))


def test_unseen_levels_and_new_blanks_are_missing_and_counted(frame):
    schema, counts = Schema.infer_all(frame[["count", "answer"]]), Counter()
    new = pd.DataFrame({"count": [None, 4, 4], "answer": ["Never", " YES", None]})
    np.testing.assert_array_equal(
        schema.apply(new, counts).dense(), [[np.nan, np.nan], [4, 2], [4, np.nan]]
    )
    assert counts == {
        "missing values in 'count'": 1,
        "missing values in 'answer'": 1,
        "unseen levels in 'answer'": 1,
    }


def test_the_same_cells_in_other_types_read_the_same(frame):
    schema = Schema.infer_all(frame[["count", "member", "zip", "size", "day"]])
    retyped = pd.DataFrame(
        {"count": ["3"], "member": ["TRUE"], "zip": [2134], "size": [1.0], "day": [45322]}
    )
    np.testing.assert_array_equal(schema.apply(retyped).dense(), schema.apply(frame).dense()[:1])


def test_numbers_are_neither_copied_nor_changed():
    matrix = np.array([[1_700_000_001, 1e-50], [1e39, np.inf]] * 50)
    assert Schema.infer_all(matrix).apply(matrix).dense() is matrix
    whole = pd.DataFrame(matrix, copy=False)
    assert np.shares_memory(Schema.infer_all(whole).apply(whole).dense(), matrix)
    mixed = whole.copy(deep=False)  # `assign` copies in pandas 2
    mixed["n"] = [2**60 + 1, *range(2, 101)]
    table = Schema.infer_all(mixed).apply(mixed)
    assert np.shares_memory(table.column(0), matrix)
    assert table.column(2)[0] == 2**60 + 1


def test_arrays_go_by_position():
    objects = np.array([[1.5, "a"], [None, "b"]], object)
    schema = Schema.infer_all(objects)
    table = schema.apply(pd.DataFrame(objects, columns=["p", "q"]))
    np.testing.assert_array_equal(table.dense(), [[1.5, 0], [np.nan, 1]])
    with pytest.raises(InputError, match="X has 1 features"):
        schema.apply(objects[:, :1])
    with pytest.raises(InputError, match="Reshape"):
        schema.apply(objects[0])


def test_a_very_wide_sparse_matrix_stays_sparse():
    matrix = sparse.csr_array((2, 1_000_000))
    schema = Schema.from_json(Schema.infer_all(matrix).to_json())
    table = schema.apply(matrix)
    assert table.sparse() is matrix
    assert (table.n_columns, table.columns[-1].name) == (1_000_000, "x999999")


def test_refusals(frame, monkeypatch):
    with pytest.raises(InputError, match="'a' is used twice"):
        Schema.infer_all(pd.DataFrame([[1, 2]], columns=["a", "a"]))
    with pytest.raises(InputError, match="version 99"):
        Schema.from_json({"version": 99})
    with pytest.raises(InputError, match="Row 2, column 'count': '12 or 13'"):
        Schema.infer_all(frame[["count"]]).apply(pd.DataFrame({"count": [1, "12 or 13"]}))
    monkeypatch.setattr(fields, "MAX_LEVELS", 2)
    with pytest.raises(InputError, match="'answer' has 3 levels"):
        Schema.infer_all(frame)


@pytest.mark.parametrize("n_rows", [1, 16, 17, 300])
def test_a_frames_columns_are_taken_together_as_they_are_one_by_one(n_rows):
    numbers = np.random.default_rng(0).normal(size=(300, 5))
    words = np.where(numbers[:, 0] > 0, "a", None)
    frame = pd.DataFrame(numbers).assign(
        single=numbers[:, 0].astype(np.float32),
        half=numbers[:, 0].astype(np.float16),
        long=2**62 + np.arange(300),
        text=pd.array(words, "string[pyarrow]"),
        usual=words.tolist(),
        level=pd.Categorical(words),
        flag=numbers[:, 1] > 0,
        wait=pd.to_timedelta(np.arange(300), "s"),
    )[:n_rows]
    for values, (_, series) in zip(frame_values(frame), frame.items(), strict=True):
        expected = as_values(series)
        assert type(values) is type(expected)
        if isinstance(expected, np.ndarray):
            assert values.dtype.metadata == expected.dtype.metadata
            np.testing.assert_array_equal(values, expected, strict=True)
        else:
            assert as_text(values).equals(as_text(expected))


@pytest.mark.parametrize("extra", [0.5, 20240101], ids=["numbers", "compact dates"])
def test_inferring_and_applying_at_once_is_as_in_turn(frame, extra):
    frame = frame.assign(extra=extra + np.arange(len(frame)) % 20)
    schema, table = Schema.infer_and_apply(frame)
    one_by_one = (infer_field(n, as_values(cells), Conventions()) for n, cells in frame.items())
    assert schema.fields == tuple(one_by_one)
    np.testing.assert_array_equal(table.dense(), schema.apply(frame, Counter()).dense())
