"""Bradley-Terry ratings on the Elo scale."""

import numpy as np
from scipy.special import expit

MEAN_RATING = 1000.0
#: The prior counts as this many tables, on which nothing is known of the order.
PRIOR_TABLES = 1.0
_POINTS_PER_LOGIT = 400 / np.log(10)
_DRAWS = 1000
_PRIOR_ORDERS = 8
#: Ties that every draw keeps, so that none is infinite.
_LEAST_TIES = 0.1


def pairwise_wins(errors: np.ndarray) -> np.ndarray:
    """(..., algorithms) errors to (..., winner, loser): 1, 0.5 for a tie, or 0.

    NaN takes part in no contest.
    """
    mine, theirs = errors[..., :, None], errors[..., None, :]
    return ((mine < theirs) + 0.5 * (mine == theirs)) * (1 - np.eye(errors.shape[-1]))


def elo_ratings(wins: np.ndarray, prior: float = PRIOR_TABLES) -> np.ndarray:
    """The most likely ratings for (..., winner, loser) wins, plus `prior` ties of each pair."""
    identity = np.eye(wins.shape[-1])
    wins = wins + prior / 2 * (1 - identity)
    contests = wins + wins.swapaxes(-1, -2)
    strengths = np.zeros(wins.shape[:-1])
    for _ in range(100):  # Newton's method, which needs about eight steps
        chances = expit(strengths[..., :, None] - strengths[..., None, :])
        gradient = (wins - contests * chances).sum(axis=-1)
        weights = contests * chances * (1 - chances)
        # Adding 1 throughout pins the mean strength, which contests say nothing about, at 0.
        curvature = identity * (weights.sum(axis=-1, keepdims=True) + 1e-12) - weights + 1
        step = np.linalg.solve(curvature, gradient[..., None])[..., 0]
        longest = np.abs(step).max(axis=-1, keepdims=True)
        strengths += step / np.maximum(longest / 2, 1)
        if longest.max() < 1e-6:
            break
    return MEAN_RATING + _POINTS_PER_LOGIT * strengths


def elo_draws(wins_by_table: np.ndarray) -> np.ndarray:
    """(draws, algorithms) ratings from (tables, winner, loser) wins, by the Bayesian bootstrap.

    The prior's table is drawn too, as random orders. Without it, tables that all agree would
    give an interval of no width.
    """
    n_tables, n_algorithms, _ = wins_by_table.shape
    random = np.random.default_rng(0)
    wins = np.tensordot(random.exponential(size=(_DRAWS, n_tables)), wins_by_table, axes=1)
    for _ in range(_PRIOR_ORDERS):
        weights = random.gamma(PRIOR_TABLES / _PRIOR_ORDERS, size=(_DRAWS, 1, 1))
        wins += weights * pairwise_wins(random.random((_DRAWS, n_algorithms)))
    return elo_ratings(wins, prior=_LEAST_TIES)
