"""Ids that repeat, such as a patient's over several visits, and the sets of rows they make."""

from __future__ import annotations

import re

import numpy as np

from automl.tables.ignoring import ID_NAME
from automl.tables.values import BLANKS, Coded, Values, coded, fold, is_dates

_ENTITY_NAME = re.compile(
    r"(?i)(patient|subject|participant|person|customer|client|user|member|account|student|employee"
    r"|household)[\W_]*(id|no|nr|nbr|num|number|code|key)?\W*"
)
_INDEX_NAME = re.compile(r"(?i)unnamed: \d+|__index_level_\d+__")
#: Fewer values, or larger sets, are categories that new rows will share, such as shops.
_FEWEST_SETS, _SMALL_SHARE, _SMALL_ROWS = 30, 0.01, 10
#: The share of rows beyond which one set leaves the folds too uneven.
_LARGEST_SHARE = 0.1


def group_numbers(values: Values) -> np.ndarray:
    """A number for each row, the same for all spellings of a value, and 0 for blanks."""
    cells, numbering = coded(values), {"": 0}
    keys = ("" if key in BLANKS else key for key in map(fold, cells.labels))
    lookup = [numbering.setdefault(key, len(numbering)) for key in keys]
    return np.array([*lookup, 0])[cells.codes]


def entity_sets(name: str, values: Values) -> np.ndarray | None:
    """Each row's set, if this is an id whose values repeat in many small sets."""
    is_named = ID_NAME.search(name) or _ENTITY_NAME.fullmatch(name)
    if not is_named or _INDEX_NAME.fullmatch(name) or is_dates(values):
        return None
    if isinstance(values, np.ndarray):
        if np.diff(np.sort(values)).all():
            return None
        known = np.isfinite(values)
        if (values[known] % 1).any():
            return None
        numbers = np.where(known, np.unique(values, return_inverse=True)[1] + 1, 0)
    elif len(values.labels if isinstance(values, Coded) else values.unique()) == len(values):
        return None  # most ids are unique, and folding each would be slow
    else:
        numbers = group_numbers(values)
    sizes = np.bincount(numbers)[1:]
    in_large_sets = sizes[sizes > max(_SMALL_ROWS, _SMALL_SHARE * len(numbers))].sum()
    if np.count_nonzero(sizes) < _FEWEST_SETS or sizes.max() < 2:
        return None
    if in_large_sets > _LARGEST_SHARE * sizes.sum():
        return None
    return np.where(numbers, numbers, len(sizes) + np.cumsum(numbers == 0))


def joined_sets(one: np.ndarray, other: np.ndarray) -> np.ndarray | None:
    """The smallest sets that split no set of either numbering, unless one of them is too large."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    other = other + one.max() + 1
    links = coo_array((np.ones(len(one), bool), (one, other)), shape=(other.max() + 1,) * 2)
    sets = connected_components(links, directed=False)[1][one]
    return sets if np.bincount(sets).max() <= _LARGEST_SHARE * len(sets) else None
