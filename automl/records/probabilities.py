"""Class probabilities in a form that compresses: a row's largest follows from its others."""

from collections.abc import Mapping

import numpy as np

_TOP, _OTHERS, _ERROR = ".top", ".others", ".error"
#: Of the 24 significant bits of a float32.
_DROPPED_BITS = 18


def pack(name: str, probabilities: np.ndarray, is_rounded: bool) -> dict[str, np.ndarray]:
    """Convert a matrix to arrays whose names start with `name`.

    Parameters
    ----------
    name : str
    probabilities : ndarray of shape (rows, classes), float32
    is_rounded : bool
        Whether to round all but each row's largest to 6 significant bits, which keeps the relative
        precision of small probabilities. Otherwise `unpack` restores every bit.
    """
    n_rows, n_classes = probabilities.shape
    top = probabilities.argmax(axis=1)
    is_top = top[:, None] == np.arange(n_classes)
    others = probabilities[~is_top].reshape(n_rows, n_classes - 1)
    top_bits = top >> np.arange((n_classes - 1).bit_length())[:, None] & 1
    arrays = {name + _TOP: np.packbits(top_bits, axis=1), name + _OTHERS: others}
    if is_rounded:
        bits = others.view(np.uint32)
        bits[:] = (bits + (1 << _DROPPED_BITS - 1)) >> _DROPPED_BITS << _DROPPED_BITS
    else:
        arrays[name + _ERROR] = probabilities[is_top].view(np.int32) - _rest(others).view(np.int32)
    return arrays


def unpack(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays, and with them the matrix of each name that `pack` was given."""
    result = dict(arrays)
    for name in (key.removesuffix(_TOP) for key in arrays if key.endswith(_TOP)):
        others = arrays[name + _OTHERS]
        top_bits = np.unpackbits(arrays[name + _TOP], axis=1, count=len(others))
        top = (top_bits << np.arange(len(top_bits))[:, None]).sum(axis=0)
        is_top = top[:, None] == np.arange(others.shape[1] + 1)
        matrix = result[name] = np.empty(is_top.shape, np.float32)
        largest = _rest(others).view(np.int32) + arrays.get(name + _ERROR, 0)
        matrix[is_top], matrix[~is_top] = largest.view(np.float32), others.ravel()
    return result


def _rest(others: np.ndarray) -> np.ndarray:
    """1 less each row's sum, in an order that is the same on every machine."""
    rest = np.ones(len(others))
    for column in others.T:
        rest -= column
    return rest.astype(np.float32)
