import numpy as np
import pyarrow as pa
import pytest

import automl


@pytest.mark.parametrize(
    "convert",
    [pa.table, lambda frame: frame.to_dict("list"), lambda frame: frame.to_dict("records")],
    ids=["arrow", "columns", "records"],
)
def test_other_tables_with_names_are_read_by_name(customers, saved, convert):
    features, model = customers[0], automl.load(saved)
    shuffled = convert(features[["spend", "city", "age"]])
    np.testing.assert_array_equal(model.predict_proba(shuffled), model.predict_proba(features))


def test_one_row_may_be_a_dict(saved):
    assert automl.load(saved).predict({"city": "Rome", "age": 79, "spend": 0}).tolist() == ["left"]


def test_no_rows_give_no_predictions(customers, saved):
    assert automl.load(saved).predict_proba(customers[0][:0]).shape == (0, 2)


def test_a_regression_has_neither_classes_nor_probabilities(customers, tmp_path):
    automl.Regressor("baseline").fit(customers[0], customers[0]["age"]).save(tmp_path)
    model = automl.load(tmp_path)
    assert not hasattr(model, "classes_")
    with pytest.raises(automl.InputError, match="no probabilities"):
        model.predict_proba(customers[0])
