"""Smaller saved forms of tree models, which predict exactly as the originals do."""

from collections.abc import Mapping

import numpy as np

from automl_algorithms._numba.simd import LANES
from automl_algorithms.trees.binning.mapper import NUMERIC, BinMapper, concatenate_ranges
from automl_algorithms.trees.forest import IN_SET, MISSING_RIGHT


def split_numbers(n_splits: np.ndarray) -> np.ndarray:
    """Give each split's number within its tree, from the trees' numbers of splits."""
    return concatenate_ranges(np.zeros_like(n_splits), n_splits)


def without_unused_edges(mapper: BinMapper, splits: np.ndarray) -> tuple[BinMapper, np.ndarray]:
    """Keep only the bin edges at which some split divides.

    Parameters
    ----------
    mapper : BinMapper
    splits : ndarray of shape (splits, 5), int32

    Returns
    -------
    mapper : BinMapper
        The same features, with fewer bins.
    splits : ndarray of shape (splits, 5), int32
        Their tests are on the new bins.
    """
    features, splits = mapper.features.copy(), splits.copy()
    is_numeric = features["first_rank"] == NUMERIC
    # Test 0 divides only the missing values, and the last test below the sets divides nothing.
    cuts = np.flatnonzero(
        is_numeric[splits[:, 0]] & (splits[:, 1] > 0) & (splits[:, 1] < IN_SET - 1)
    )
    feature, test = splits[cuts, :2].T
    first_test = np.where(test < MISSING_RIGHT, 1, MISSING_RIGHT)
    starts = features["start"][feature]
    places = starts + np.minimum(test - first_test, features["size"][feature] - 1)
    is_edge = mapper.lookup[places] < np.inf
    kept, firsts = np.unique(places[is_edge], return_index=True)
    ranks = np.searchsorted(kept, places) - np.searchsorted(kept, starts)
    splits[cuts, 1] = first_test + ranks
    owners = feature[is_edge][firsts]
    sizes = (np.bincount(owners, minlength=len(features)) // LANES + 1) * LANES * is_numeric
    new_starts = np.cumsum(sizes) - sizes
    edges = np.full(sizes.sum(), np.inf)
    edges[new_starts[owners] + ranks[is_edge][firsts]] = mapper.lookup[kept]
    features["start"][is_numeric] = len(mapper.lookup) + new_starts[is_numeric]
    features["size"][is_numeric] = sizes[is_numeric]
    both = BinMapper(features, np.concatenate([mapper.lookup, edges]))
    return both.select(np.arange(len(features))), splits


def pack_splits(
    splits: np.ndarray, gains: np.ndarray, n_splits: np.ndarray
) -> dict[str, np.ndarray]:
    """Store splits without their links, and gains as a mean for each feature.

    Only importances need the gains, and they sum them by feature.
    """
    feature, test, leaf = splits[:, :3].T
    # Most splits divide a leaf that was made just before, so these are small numbers.
    columns = {"features": feature, "tests": test, "ages": split_numbers(n_splits) - leaf}
    means = np.bincount(feature, gains) / np.maximum(np.bincount(feature), 1)
    arrays = {f"split_{name}": a.astype(np.min_scalar_type(a.max())) for name, a in columns.items()}
    return arrays | {"mean_gains": means.astype(np.float32)}


def unpack_splits(arrays: Mapping[str, np.ndarray], n_splits: np.ndarray) -> dict[str, np.ndarray]:
    """Rebuild "splits" and "gains" from the result of `pack_splits`."""
    feature = arrays["split_features"]
    if n_splits.sum() != len(feature) or not (n_splits >= 0).all() or n_splits.max() > len(feature):
        raise ValueError("its sizes do not fit the rest")
    number = split_numbers(n_splits)
    leaf, place = number - arrays["split_ages"], np.arange(len(number))
    splits = np.zeros((len(number), 5), np.int32)
    splits[:, 0], splits[:, 1], splits[:, 2] = feature, arrays["split_tests"], leaf
    # Each split of a leaf is left of that leaf's previous split. The first is right of its maker.
    key = place - number + leaf
    order = np.argsort(key, kind="stable")
    repeats = np.flatnonzero(key[order[1:]] == key[order[:-1]])
    splits[order[repeats], 3] = number[order[repeats + 1]]
    is_right = leaf > 0
    is_right[order[repeats + 1]] = False
    splits[key[is_right] - 1, 4] = number[is_right]
    return {"splits": splits, "gains": arrays["mean_gains"][feature]}
