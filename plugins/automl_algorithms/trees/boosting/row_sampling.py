"""Sampling rows by gradient: minimal variance sampling (Ibragimov and Gusev, 2019).

A row is drawn with probability min(1, importance / threshold), and its weight is divided by that,
so sums of derivatives stay unbiased. The threshold gives the sample the size that is wanted.
"""

import numpy as np

from automl_algorithms._numba.routines import inline, routine
from automl_algorithms._numba.simd import (
    LANES,
    FloatVector,
    count_true,
    full,
    load,
    maximum,
    multiply_add,
    total,
    where,
)
from automl_algorithms._numba.structs import Floats

#: The threshold is estimated from this many rows.
THRESHOLD_ROWS = 4096
#: The hessians' part in all rows' importances, where the gradients' part is 1.
HESSIAN_SHARE = 0.25
#: A sampled sum passes twice its mean by this many of its largest terms with a chance under 1e-30.
TERMS_OF_HEADROOM = 100
_NEWTON_STEPS = 6
_TINY = 1e-30


@inline
def importances(
    gradients: FloatVector, hessians: FloatVector, weights: FloatVector, hessian_ratio: float
) -> FloatVector:
    """Weigh the sizes of 16 rows' derivatives."""
    return multiply_add(hessians, hessian_ratio, maximum(gradients, 0.0 - gradients)) * weights


@routine
def find_threshold(sample: Floats, count: int, share: float) -> float:
    """Solve mean(min(1, importance / threshold)) = share, over the importances above 0.

    `count` is a multiple of 16. Newton's steps start from above, and never pass the solution.
    """
    threshold, wanted = np.inf, 0.0
    for first in range(0, count, LANES):
        wanted += share * count_true(load(sample + first, LANES) > 0.0)
    for _ in range(_NEWTON_STEPS):
        others, n_certain = full(LANES, 0, np.float32), 0
        for first in range(0, count, LANES):
            values = load(sample + first, LANES)
            others += where(values < threshold, values, 0.0)
            n_certain += count_true(values >= threshold)
        if n_certain < wanted:
            threshold = total(others) / (wanted - n_certain)
    return max(threshold, _TINY) if wanted else _TINY


@inline
def reweighted(
    weights: FloatVector, importance: FloatVector, threshold: float, draws: FloatVector
) -> FloatVector:
    """The weights of 16 rows in the sample, or 0. `draws` are uniform, and above 0."""
    return where(
        draws * threshold < importance, weights * maximum(threshold / importance, 1.0), 0.0
    )
