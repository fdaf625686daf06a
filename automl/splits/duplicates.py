"""Finds rows with identical features, and tells natural repeats from copies."""

import numpy as np

from automl.contract.table import Table
from automl.tables.checks.column_filters import MAX_GROUP_SHARE, entity_numbers, has_entity_name
from automl.tables.problem import Duplicates, Problem

#: The kinds of duplicates that new rows will have too, so that folds take no notice of them.
NATURAL: tuple[Duplicates, ...] = ("coincidental", "recurring", "given")
#: A larger set of duplicates is a common combination, unless the table is known to hold copies.
_MAX_SHARE_KEPT_TOGETHER = 0.01
#: Fewer repeats are too few to judge, and keeping them together changes no model.
_MIN_REPEATS, _MIN_REPEATED_SHARE = 10, 0.02
#: The shares of the repeats that independent columns give in a coarse table, and in a fine one.
_MIN_CHANCE_IF_COARSE, _MAX_CHANCE_IF_FINE = 0.8, 0.002
#: In a table of fine columns, more repeats would inflate the score too much if they were copies.
_MAX_RECURRING_SHARE = 1 / 3
_MAX_SAMPLED_ROWS, _MAX_SAMPLED_COLUMNS = 50_000, 128
_SCREENING_COLUMNS, _MAX_MARKED_BITS = 4, 26
_N_TIME_BLOCKS = 64
#: Of fewer groups, an inner fold may train on too few to leave some out in turn.
_MIN_UNITS = 16
_CELLS_PER_CHUNK = 1 << 16  # a chunk and its temporaries stay in the CPU's cache
_ODD_CONSTANT = np.uint64(0x9E3779B97F4A7C15)


def kept_together(first: np.ndarray, kind: Duplicates | None = None) -> np.ndarray:
    """For each row, whether it has duplicates that share its fold. See `first_duplicates`."""
    if kind in NATURAL:
        return np.zeros(len(first), bool)
    share = MAX_GROUP_SHARE if kind else _MAX_SHARE_KEPT_TOGETHER
    sizes = np.bincount(first)[first]
    return (sizes > 1) & (sizes <= max(2, share * len(first)))


def classify_duplicates(problem: Problem, first: np.ndarray) -> Duplicates | None:
    """Tell why a table has identical rows.

    Parameters
    ----------
    problem : Problem
    first : ndarray of int, of shape (n_rows,)
        What `first_duplicates` gives for its table.

    Returns
    -------
    str or None
        See `Duplicates`. None if the evidence does not tell.
    """
    n_rows, sizes = len(first), np.bincount(first)
    n_repeats = n_rows - np.count_nonzero(sizes)
    if n_repeats < max(_MIN_REPEATS, _MIN_REPEATED_SHARE * n_rows):
        return None
    chance, private_share = _coincidence(problem.table, first)
    is_coarse = chance >= _MIN_CHANCE_IF_COARSE
    # A copy has its original's target too.
    targets = problem.y if problem.n_classes else np.unique(problem.y, return_inverse=True)[1]
    keys = first * (int(targets.max()) + 1) + targets
    _, originals, records, copies = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    # Even then a coarse table's large sets are mostly natural, and None leaves those split.
    if _is_pasted(records, copies):
        return None if is_coarse else "pasted"
    if _is_oversampled(problem, originals, copies):
        return None if is_coarse else "oversampled"
    if is_coarse:
        return "coincidental"
    if _has_excess_pairs(copies) or not _is_overdispersed(sizes[sizes > 0]):
        return None
    if chance <= _MAX_CHANCE_IF_FINE and n_repeats > _MAX_RECURRING_SHARE * n_rows:
        return None
    are_exact = n_rows - len(copies) > 0.75 * n_repeats
    if (are_exact and private_share > 0.75) or _follow_an_id(problem, first):
        return None
    return "recurring"


def _coincidence(table: Table, first: np.ndarray) -> tuple[float, float]:
    """How well chance explains the repeats.

    Returns the number of repeated rows that independent columns would give, over the real number;
    and the share of repeated rows with a value that only their duplicates have.
    """
    n_rows = len(first)
    rows = np.random.default_rng(0).choice(n_rows, min(n_rows, _MAX_SAMPLED_ROWS), replace=False)
    is_repeated, own = np.bincount(first)[first[rows]] > 1, _frequencies(first[rows])
    step = (table.n_columns - 1) // _MAX_SAMPLED_COLUMNS + 1
    shares, is_private = np.full(len(rows), float(step == 1)), np.zeros(len(rows), bool)
    for index in range(0, table.n_columns, step or 1):
        others = _frequencies(table.column(index)[rows]) - own
        shares *= others / (len(rows) - own).clip(1)
        is_private |= others == 0
    expected, n_repeated = -np.expm1(-n_rows * shares).sum(), max(is_repeated.sum(), 1)
    return float(expected / n_repeated), float(is_private[is_repeated].sum() / n_repeated)


def _frequencies(values: np.ndarray) -> np.ndarray:
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[inverse]


def _is_pasted(records: np.ndarray, copies: np.ndarray) -> bool:
    """Whether nearly all rows come a multiple of some number of times, or runs of rows recur."""
    usual = np.bincount(copies).argmax()
    if usual > 1 and len(copies) >= _MIN_REPEATS and (copies % usual == 0).mean() > 0.9:
        return True
    if (n_copies := len(records) - len(copies)) < _MIN_REPEATS:
        return False

    def recurring_steps(sequence: np.ndarray) -> int:
        steps = np.sort((sequence[:-1] * len(copies) + sequence[1:])[np.diff(sequence) != 0])
        return int(np.count_nonzero(np.diff(steps) == 0))

    by_chance = recurring_steps(np.random.default_rng(0).permutation(records))
    return recurring_steps(records) - by_chance > max(_MIN_REPEATS, n_copies / 4)


def _is_oversampled(problem: Problem, originals: np.ndarray, copies: np.ndarray) -> bool:
    """Whether a rarer class's rows have far more copies. By chance they would have fewer."""
    if not problem.n_classes:
        return False
    classes = problem.y[originals]
    distinct, totals = np.bincount(classes), np.bincount(classes, copies)
    # The cap keeps one common combination of values from deciding.
    extra = np.bincount(classes, copies.clip(max=5) - 1)
    rates, commonest = extra / distinct.clip(1), distinct.argmax()
    is_balanced = np.abs(totals - totals[commonest]) <= 0.01 * totals[commonest]
    is_inflated = rates > np.where(is_balanced, 1.5, 4) * rates[commonest] + 0.35
    return bool((is_inflated & (extra >= _MIN_REPEATS)).any())


def _has_excess_pairs(copies: np.ndarray) -> bool:
    """Whether triples are too few for the pairs, as when some rows were added a second time."""
    _, singles, pairs, more = np.bincount(copies.clip(max=3), minlength=4).tolist()
    # Independent draws from any distribution give at least this many, by Cauchy-Schwarz.
    triples = 2 * pairs**2 / (3 * max(singles, 1))
    return bool(more + 2 < 0.5 * triples)


def _is_overdispersed(sizes: np.ndarray) -> bool:
    """Whether some rows recur more often than sampling with replacement would make them."""
    from scipy.special import pdtrc

    rate = mean = sizes.mean()
    for _ in range(200):  # the rate of a zero-truncated Poisson distribution with that mean
        rate = -mean * np.expm1(-rate)
    at_least = np.bincount(sizes)[::-1].cumsum()[::-1]
    tail = np.flatnonzero(at_least >= 3)[3:]
    expected = len(sizes) * pdtrc(tail - 1, rate) / -np.expm1(-rate)
    return bool((pdtrc(at_least[tail] - 1, expected) < 1e-3).any())


def _follow_an_id(problem: Problem, first: np.ndarray) -> bool:
    """Whether identical rows are one individual's, by a column that is named like an id."""
    is_repeat = first != np.arange(len(first))
    for name in filter(has_entity_name, problem.raw):
        ids = entity_numbers(problem.raw[name])
        is_fine = ids is not None and len(np.unique(ids)) > np.count_nonzero(~is_repeat) / 2
        if ids is not None and is_fine and (ids == ids[first])[is_repeat].mean() > 0.5:
            return True
    return False


def cross_fitting_units(problem: Problem) -> np.ndarray:
    """A number for each row, shared by the rows that would give each other's target away.

    Those are the rows of a group, of a stretch of time, or of a set of copies.
    """
    units = problem.groups
    if units is None and problem.times is not None:
        earlier = np.searchsorted(np.sort(problem.times), problem.times)
        units = earlier * _N_TIME_BLOCKS // len(earlier)
    if units is not None and len(np.unique(units)) >= _MIN_UNITS:
        return units
    rows = np.arange(problem.table.n_rows)
    if problem.duplicates in NATURAL:
        return rows
    first = first_duplicates(problem.table)
    return np.where(kept_together(first, problem.duplicates), first, rows)


def first_duplicates(table: Table) -> np.ndarray:
    """Find the rows whose features repeat those of an earlier row, by a 64-bit hash.

    Parameters
    ----------
    table : Table

    Returns
    -------
    ndarray of int, of shape (n_rows,)
        The position of the first row with the same features: a unique row's own.
    """
    multipliers = np.random.default_rng(0).integers(1 << 64, size=table.n_columns, dtype=np.uint64)
    multipliers |= np.uint64(1)
    rows = np.arange(table.n_rows)
    if table.is_sparse:
        suspects, hashes = rows, _hash_sparse(table, multipliers)
    else:
        suspects = _screen(table, multipliers)
        hashes = _hash_dense(table, suspects, multipliers)
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    rows[suspects] = suspects[first][inverse]
    return rows


def _screen(table: Table, multipliers: np.ndarray) -> np.ndarray:
    """The rows that a few columns cannot tell apart. In most wide tables that is almost none."""
    hashes = np.zeros(table.n_rows, np.uint64)
    for index in range(0, table.n_columns, -(-table.n_columns // _SCREENING_COLUMNS) or 1):
        column = table.column(index)
        for start in range(0, len(column), _CELLS_PER_CHUNK):
            rows = slice(start, start + _CELLS_PER_CHUNK)
            hashes[rows] += _scramble(column[rows]) * multipliers[index]
    ordered = np.sort(hashes)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    # Marking the leading bits lets a few more rows through, and is far faster than an argsort.
    n_bits = min(len(repeated).bit_length() + 8, _MAX_MARKED_BITS)
    is_marked, shift = np.zeros(1 << n_bits, bool), np.uint64(64 - n_bits)
    is_marked[(repeated >> shift).view(np.int64)] = True
    hashes >>= shift
    return np.flatnonzero(is_marked[hashes.view(np.int64)])


def _hash_dense(table: Table, rows: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(rows), np.uint64)
    step = max(256, _CELLS_PER_CHUNK // max(1, table.n_columns))
    for start in range(0, len(rows), step):
        features = table.take(rows[start : start + step]).dense()
        hashes[start : start + step] = np.einsum("ij,j->i", _scramble(features), multipliers)
    return hashes


def _hash_sparse(table: Table, multipliers: np.ndarray) -> np.ndarray:
    matrix = table.sparse()
    scrambled = type(matrix)((_scramble(matrix.data), matrix.indices, matrix.indptr), matrix.shape)
    return scrambled @ multipliers


def _scramble(features: np.ndarray) -> np.ndarray:
    """Well-mixed bits for each cell: the same for all NaNs, and 0 for both zeros."""
    values = np.add(features, 0.0, dtype=np.float64)
    values[np.isnan(values)] = np.nan
    bits = values.view(np.uint64)
    bits ^= bits >> np.uint64(32)
    bits *= _ODD_CONSTANT
    bits ^= bits >> np.uint64(29)
    return bits
