import itertools
import json
from dataclasses import dataclass, replace

import numpy as np
import pytest
import safetensors.numpy

import automl
from automl.models.calibration import apply_temperature
from automl.models.graph import Member, ModelGraph
from automl.models.serialization import pack_model, unpack_model
from automl.records.artifacts import Artifacts
from automl.registry import load_registry
from automl_algorithms.baseline import ConstantModel

TABLE = automl.Table.from_array(np.zeros((2, 1)))


class Stateful(automl.Model):
    def __init__(self, state):
        self.kept = state

    def predict(self, table, threads):
        return np.full(table.n_rows, 7.0)

    def state(self):
        return self.kept


STATEFUL = automl.Algorithm("stateful", fit=None, restore=Stateful)


def test_state_comes_back_whatever_its_arrays_are_called():
    arrays = {"header": np.float32([[1, np.nan]]), "pickle": np.array(3), "file": np.arange(0)}
    packed, _ = pack_model(Stateful(automl.ModelState(arrays, {"depth": np.int64(2), "no": None})))
    state = unpack_model(packed, None, STATEFUL, trust=False).kept
    np.testing.assert_equal(state.arrays, arrays)
    assert state.arrays["header"].dtype == np.float32
    assert state.values == {"depth": 2, "no": None}


def test_a_model_without_state_opens_only_with_trust():
    packed, _ = pack_model(Stateful(None))
    with pytest.raises(automl.InputError, match="--trust"):
        unpack_model(packed, None, STATEFUL, trust=False)
    assert unpack_model(packed, None, None, trust=True).predict(TABLE, 1).tolist() == [7, 7]


def test_a_strided_array_comes_back_with_its_own_values():
    arrays = {"transposed": np.arange(6).reshape(2, 3).T, "stepped": np.arange(9.0)[::-3]}
    packed, _ = pack_model(Stateful(automl.ModelState(arrays, {})))
    np.testing.assert_equal(unpack_model(packed, None, STATEFUL, trust=False).kept.arrays, arrays)


def test_an_array_of_objects_is_refused():
    objects = np.array([{}], dtype=object)
    with pytest.raises(ValueError, match="must hold numbers"):
        pack_model(Stateful(automl.ModelState({"a": objects}, {})))


def archive(header):
    return safetensors.numpy.save({"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})


@pytest.mark.parametrize(
    ("data", "algorithm", "message"),
    [
        (b"", "baseline", "damaged"),
        (archive({"version": 1, "values": {}})[:-30], "baseline", "damaged"),
        (archive({"version": 3}), "baseline", "newer"),
        (archive({"version": 1, "values": {}}), "baseline", "cannot restore"),
        (archive({"version": 1, "values": {}}), "absent", "needs the plugin"),
    ],
    ids=["empty", "cut short", "newer", "an array lost", "no plugin"],
)
def test_what_cannot_be_opened_says_why(data, algorithm, message):
    with pytest.raises(automl.InputError, match=message):
        unpack_model(data, None, load_registry().algorithms.get(algorithm), trust=True)


FILES = Artifacts()


def constant(weight, prediction, **fields):
    member = Member.saved("baseline", ConstantModel(np.array(prediction)), FILES.write)
    return member._replace(weight=weight, **fields)


def predict(graph):
    return graph.load(FILES.read, load_registry().algorithms, trust=True).predict(TABLE, 1)


def test_members_are_averaged_in_the_graphs_units_and_returned_in_the_users():
    members = [constant(3, 3.0), Member.saved("other", Stateful(None), FILES.write)]
    units = automl.TargetTransform(100, 10)
    assert predict(ModelGraph(members, units)).tolist() == [140, 140]
    members[0] = constant(3, 65.0, transform=automl.TargetTransform(scale=2))
    assert predict(ModelGraph(members, units)).tolist() == [140, 140]


def test_mean_probabilities_are_calibrated_and_never_above_one():
    members = [constant(1, [0.1, 0.9]), constant(1, [0.4, 0.6])]
    np.testing.assert_allclose(predict(ModelGraph(members)), [[0.25, 0.75]] * 2)
    np.testing.assert_allclose(predict(ModelGraph(members, temperature=0.5)), [[0.1, 0.9]] * 2)
    assert predict(ModelGraph([constant(1, [0.0, 1.0])] * 9)).max() == 1
    assert apply_temperature(np.array([[0.0, 1.0]]), 2).tolist() == [[0, 1]]


def test_equal_encoders_are_stored_once_and_run_once():
    calls = []

    @dataclass
    class Shift(automl.Encoder):
        by: np.ndarray

        def encode(self, table, threads):
            calls.append(table.n_rows)
            return table.column(0) + self.by

        def state(self):
            return automl.ModelState({"by": self.by}, {})

    class Scaled(Stateful):
        def shared_encoder(self):
            return Shift(self.kept.arrays["by"])

        def predict_encoded(self, encoded, threads):
            return encoded * self.kept.values["factor"]

    members = [
        Member.saved(
            "a", Scaled(automl.ModelState({"by": np.array(by)}, {"factor": f})), FILES.write
        )
        for by, f in itertools.product((1.0, 2.0), (1, 2, 3))
    ]
    graph = ModelGraph(members)
    model = graph.load(FILES.read, {"a": replace(STATEFUL, restore=Scaled)}, trust=False)
    assert len(graph.files) == 2 + 3
    assert model.predict(TABLE, 1) == pytest.approx([3, 3])
    assert calls == [2, 2]
