"""A fitted model as bytes: safetensors, holding named arrays and JSON, or else a pickle."""

from __future__ import annotations

import io
import json
import pickle
import re
from mmap import mmap
from typing import Any

import numpy as np
import safetensors.numpy

from automl._utils.compression import compressed, decompressed
from automl._utils.plain import digest, pack_arrays, to_json
from automl.contract.algorithm import Algorithm
from automl.contract.model import Model, ModelState
from automl.errors import InputError

#: Matches what `content_name` returns.
CONTENT_NAME = re.compile(r"automl-[0-9a-f]{32}\.safetensors")
#: Version 2 may hold compressed arrays. A file that has none is still written as version 1.
_VERSION = 2
_ARRAY_PREFIX = "array."
#: Where the classes that the pickles of 0.1.0 and 0.2.0 name have gone.
_MOVED_MODULES = {
    "automl.contract.cells": "automl.contract.table",
    "automl.contract.preparation": "automl.preprocessing.preparation",
    "automl.contract.sklearn_adapter": "automl.preprocessing.sklearn_adapter",
    "automl.contract.dataset": "automl.contract.extensions",
    "automl.contract.metric": "automl.contract.extensions",
    "automl.contract.report_writer": "automl.contract.extensions",
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(_MOVED_MODULES.get(module, module), name)


def content_name(content: bytes | mmap) -> str:
    """Name a file by its checksum, so that equal files are stored once and damage shows."""
    return f"automl-{digest(content)}.safetensors"


def pack_model(model: Model) -> tuple[bytes, bytes | None]:
    """Serialise a model's state or, where it has none, its pickle.

    A model defined in a plugin file gets both, so that it also opens where that file is absent.

    Returns
    -------
    own : bytes
        What belongs to this model alone.
    encoder : bytes or None
        The part of its state that is its encoder's, which other models may share.
    """
    import cloudpickle

    state, encoder, pickled = model.state(), None, None
    if state is None or type(model).__module__ in cloudpickle.list_registry_pickle_by_value():
        pickled = cloudpickle.dumps(model)
    if state is not None and (shared := model.shared_encoder()) is not None:
        state, common = _separate(state, shared.state())
        encoder = pack_state(common) if common.arrays or common.values else None
    return pack_state(state, pickled), encoder


def _separate(whole: ModelState, part: ModelState) -> tuple[ModelState, ModelState]:
    """The entries of `whole` that `part` lacks, and those that it has too."""
    arrays = {
        name: array
        for name, array in part.arrays.items()
        if (own := whole.arrays.get(name)) is array
        or (own is not None and pack_arrays({"": own}) == pack_arrays({"": array}))
    }
    values = {
        name: value
        for name, value in part.values.items()
        if name in whole.values and to_json(whole.values[name]) == to_json(value)
    }
    rest = ModelState(
        {name: array for name, array in whole.arrays.items() if name not in arrays},
        {name: value for name, value in whole.values.items() if name not in values},
    )
    return rest, ModelState(arrays, values)


def pack_state(state: ModelState | None, pickled: bytes | None = None) -> bytes:
    """Serialise a state, a pickle, or both."""
    arrays = {}
    for name, array in state.arrays.items() if state else ():
        if (dtype := np.asarray(array).dtype).kind not in "biuf":
            raise ValueError(f"A state's arrays must hold numbers, and {name!r} holds {dtype}.")
        arrays[_ARRAY_PREFIX + name] = np.asarray(array)
    if pickled is not None:
        arrays["pickle"] = np.frombuffer(pickled, np.uint8)
    entries = compressed(arrays)
    version = 1 if entries.keys() == arrays.keys() else _VERSION
    header = {"version": version, "values": None if state is None else dict(state.values)}
    return pack_arrays(entries | {"header": np.frombuffer(to_json(header).encode(), np.uint8)})


def unpack_state(data: bytes) -> tuple[ModelState | None, bytes | None]:
    """Read back the state and the pickle that `pack_state` was given."""
    try:
        entries = safetensors.numpy.load(data)
        header = json.loads(entries.pop("header").tobytes())
        newer, values = header["version"] > _VERSION, header.get("values")
        entries = entries if newer else decompressed(entries)
    except Exception as error:  # safetensors, NumPy and json each have errors of their own
        raise InputError(f"The model's data is damaged ({type(error).__name__}).") from error
    if newer:
        raise InputError("The model was saved by a newer automl. Upgrade automl-suite to open it.")
    pickled = entries.pop("pickle").tobytes() if "pickle" in entries else None
    arrays = {name.removeprefix(_ARRAY_PREFIX): array for name, array in entries.items()}
    return None if values is None else ModelState(arrays, values), pickled


def unpack_model(
    data: bytes, encoder: ModelState | None, algorithm: Algorithm | None, *, trust: bool
) -> Model:
    """Rebuild a model.

    Parameters
    ----------
    data : bytes
        The first result of `pack_model`.
    encoder : ModelState or None
        The state in its second result.
    algorithm : Algorithm or None
        The algorithm that made the model, or None if that is not installed.
    trust : bool
        Whether a pickle may be opened.
    """
    state, pickled = unpack_state(data)
    if state is not None and algorithm is not None and algorithm.restore is not None:
        if encoder is not None:
            state = ModelState(*({**a, **b} for a, b in zip(encoder, state, strict=True)))
        try:
            return algorithm.restore(state)
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"The installed {algorithm.name!r} cannot restore this model ({error!r}). "
                "It is damaged, or was saved by another version."
            ) from error
    if pickled is None:
        raise InputError(
            "The model needs the plugin that made it. Install that, or name its file with --plugin."
            if algorithm is None
            else f"{algorithm.name!r} has a Model.state but no Algorithm.restore to rebuild it."
        )
    if not trust:
        raise InputError(
            "The model is a pickle, and opening one can run any code. "
            "If you trust its source, pass --trust (in Python, trust=True)."
        )
    try:
        return _Unpickler(io.BytesIO(pickled)).load()
    except Exception as error:
        raise InputError(f"The pickled model does not open here: {error!r}.") from error
