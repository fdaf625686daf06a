"""Recognises ids, row numbers and constants, and numbers the rows of repeated ids."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np

from automl.tables.types.fields import label_counts
from automl.tables.types.labels import canonical_labels
from automl.tables.types.text import REMARK_NAME
from automl.tables.types.values import BLANKS, Factorized, Values, factorize, normalize_label

#: In fewer rows, any column may hold each value once.
_MIN_ROWS = 10
_SAMPLED = 1_000
ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|identifier)(\W*$)|^id[\W_]|^unnamed: \d+$|^__index_level_\d+__$)"
    r"|[a-z](Id|ID)$|(?i:^(row|customer|user|order|record|sample|passenger|patient)id$)"
)
_NUMBERING_NAME = re.compile(
    r"(?i)(^|[\W_])(no|nr|num|number|key|row|rownames|code)\W*$|^(index|idx|#|rownumber)$"
)
_COUNTER_NAME = re.compile(r"(?i)(^|[\W_])(index|seq|sequence|serial|counter|obs)\W*$|^(n|i|line)$")
_UNNAMED = re.compile(r"column_\d+|\d+")
TIME_NAME = re.compile(r"(?i)year|yr|date|time|day|week|month|age$")

INDIVIDUAL_NAME = re.compile(
    r"(?i)(patient|subject|participant|person|customer|client|user|member|account|student|employee"
    r"|household|store|shop|device)[\W_]*(id|no|nr|nbr|num|number|code|key)?\W*"
)
PLACE_NAME = re.compile(
    r"(?i)(^|[\W_])(zip|post(al)?|city|town|county|district|region|state|province|country"
    r"|neighbou?rhood|suburb)[\W_]*(id|code|name)?\W*$"
)
_INDEX_NAME = re.compile(r"(?i)unnamed: \d+|__index_level_\d+__")
#: The share of rows beyond which one set leaves the folds too uneven.
MAX_GROUP_SHARE = 0.1


def label_filter(name: str, factorized: Factorized, ignore_text: bool = False) -> str | None:
    """The reason to ignore a column of labels that is not read as text, if there is one."""
    counts, labels = factorized.counts(), factorized.labels[:_SAMPLED]
    for place in np.argsort(-counts)[:5]:  # blanks that matter are among the commonest
        counts[place] *= normalize_label(factorized.labels[place]) not in BLANKS
    filled, distinct = counts.sum(), np.count_nonzero(counts)
    if distinct < 2:
        return None
    words = np.mean([len(str(label).split()) for label in labels]) if ignore_text else 0
    share = distinct / filled
    if words >= 4 and (REMARK_NAME.search(name) or (share > 0.5 and filled >= _MIN_ROWS)):
        return "free text"
    if ID_NAME.search(name) and share > 0.5:
        return "an id"
    if share > 0.9 and filled >= _MIN_ROWS:
        return "an id or a name: nearly every value differs"
    return None


def constant_filter(feature: np.ndarray) -> str | None:
    """The reason to ignore a column once it is numbers or codes, if there is one."""
    if feature[:_SAMPLED].min() < feature[:_SAMPLED].max():
        return None
    low, high = feature.min(), feature.max()
    if low == high:
        return "constant"
    return "empty" if np.isnan(low) and np.isnan(feature).all() else None


def number_filter(
    name: str, numbers: np.ndarray, is_first: bool, sorts_target: Callable[[np.ndarray], bool]
) -> str | None:
    """The reason to take whole numbers for an id or a row number, if there is one."""
    is_id, is_numbering = ID_NAME.search(name), _NUMBERING_NAME.search(name)
    head = numbers[:_SAMPLED][np.isfinite(numbers[:_SAMPLED])]
    if len(head) < (3 if is_id else _MIN_ROWS):
        return None
    if (head % 1).any() or len(np.unique(head)) < len(head) / 4:
        return None
    known = numbers[np.isfinite(numbers)].astype(np.float64)
    share = len(np.unique(known)) / len(known)
    if (known % 1).any():
        return None
    if is_id:
        return "an id" if share > 0.5 else None
    if TIME_NAME.search(name):
        return None
    steps = np.diff(known)
    counts_rows = max((steps == 1).mean(), (steps == -1).mean()) >= 0.9
    counts_rows &= share > (0.25 if is_numbering else 0.9)
    is_range = share == 1 and np.ptp(known) == len(known) - 1 and len(known) >= 2 * _MIN_ROWS
    if counts_rows or is_range:
        if is_first or is_numbering or _COUNTER_NAME.search(name) or _UNNAMED.fullmatch(name):
            return "a row number" if counts_rows else "a row number, shuffled"
        return "a row number, in the order of the target" if sorts_target(numbers) else None
    is_unnamed_first = is_first and _UNNAMED.fullmatch(name)
    if share == 1 and is_unnamed_first and (steps > 0).all():
        return "a row number"
    if share > 0.9 and (is_numbering or (is_unnamed_first and known.min() >= 10_000)):
        return "an id"
    return None


def are_row_names(numbers: np.ndarray) -> bool:
    """Whether the numbers are whole and distinct, as the row names of a sampled frame are."""
    is_whole = np.isfinite(numbers).all() and not (numbers % 1).any()
    return bool(is_whole and len(np.unique(numbers)) == len(numbers) >= _MIN_ROWS)


def group_numbers(values: Values) -> np.ndarray:
    """A number for each row, the same for all spellings of a value, and 0 for blanks."""
    factorized = factorize(values)
    usual = canonical_labels(label_counts(factorized), factorized.declared)
    numbering: dict[object, int] = {None: 0}
    # Merging two groups is harmless and splitting one leaks, so case never tells ids apart.
    keys = [
        normalize_label(usual[label]) if label in usual else None for label in factorized.labels
    ]
    lookup = [numbering.setdefault(key, len(numbering)) for key in keys]
    return np.array([*lookup, 0])[factorized.codes]


def has_entity_name(name: str) -> bool:
    is_named = ID_NAME.search(name) or INDIVIDUAL_NAME.fullmatch(name)
    return bool(is_named and not _INDEX_NAME.fullmatch(name))


def entity_numbers(values: Values) -> np.ndarray | None:
    """A number for each row's id, unless no id repeats. Each blank is an id of its own."""
    if isinstance(values, np.ndarray):
        numbers = np.where(np.isfinite(values), np.unique(values, return_inverse=True)[1] + 1, 0)
    elif len(values.labels if isinstance(values, Factorized) else values.unique()) == len(values):
        return None  # most ids are unique, and normalizing each would be slow
    else:
        numbers = group_numbers(values)
    sizes = np.bincount(numbers)[1:]
    if sizes.max(initial=0) < 2:
        return None
    return np.where(numbers, numbers, len(sizes) + np.cumsum(numbers == 0))


def merge_groups(one: np.ndarray, other: np.ndarray) -> np.ndarray | None:
    """The smallest sets that split no set of either numbering, unless one of them is too large."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    other = other + one.max() + 1
    links = coo_array((np.ones(len(one), bool), (one, other)), shape=(other.max() + 1,) * 2)
    sets = connected_components(links, directed=False)[1][one]
    return sets if np.bincount(sets).max() <= MAX_GROUP_SHARE * len(sets) else None
