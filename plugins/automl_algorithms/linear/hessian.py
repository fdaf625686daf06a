"""The loss's Hessian in some of the coefficients, as a dense matrix."""

import numpy as np

from automl_algorithms._common.parallel import sum_blocks
from automl_algorithms.linear.design import Design
from automl_algorithms.linear.losses import Curvature
from automl_algorithms.linear.vectors import array_kernel

_VALUES_PER_CHUNK = 2**16
_BLOCK_ROWS_PER_COLUMN = 8


def hessian(design: Design, curvature: Curvature, free: np.ndarray, max_rows: int) -> np.ndarray:
    """Compute the loss's Hessian in the free coefficients.

    Parameters
    ----------
    design : Design
    curvature : Curvature
    free : ndarray of shape (outputs, width + 1), bool
        It must include the intercepts.
    max_rows : int
        From a dense design with over twice as many rows, about so many are sampled by importance.

    Returns
    -------
    ndarray of shape (free.sum(), free.sum()), float64
    """
    if design.is_sparse:
        return _sparse_hessian(design, curvature, free)
    rows = None
    if design.n_rows > 2 * max_rows:
        rows, curvature = _sample(design, curvature, max_rows)
    outputs, columns = np.nonzero(free)
    ends = np.cumsum(free.sum(axis=1))
    roots, size = np.sqrt(curvature.own()), len(columns)

    def chunk_hessian(chunk: slice) -> np.ndarray:
        block = design.block(chunk if rows is None else rows[chunk], slice(None))
        if curvature.coupling is None:
            block = block if size > design.width else block[:, columns[:-1]]
            values = np.empty_like(block, shape=(len(block), size))
            np.multiply(block, roots[0, chunk, None], out=values[:, :-1])
            values[:, -1] = roots[0, chunk]
            return values.T @ values
        values = np.ones((design.width + 1, len(block)))
        values[:-1] = block.T
        values = values[columns]
        coupled = curvature.coupling[outputs, chunk]
        coupled *= values
        total = -(coupled @ coupled.T)
        for output, own in enumerate(map(slice, [0, *ends], ends)):
            scaled = values[own] * roots[output, chunk]
            total[own, own] = scaled @ scaled.T
        return total

    def block_hessian(block: slice) -> np.ndarray:
        step = max(512, _VALUES_PER_CHUNK // size)
        total = chunk_hessian(slice(block.start, min(block.start + step, block.stop)))
        for start in range(block.start + step, block.stop, step):
            total += chunk_hessian(slice(start, min(start + step, block.stop)))
        return total

    return sum_blocks(block_hessian, roots.shape[1], roots.shape[1] * size * (2 + size // 64))


def diagonal_blocks(design: Design, curvature: Curvature) -> np.ndarray:
    """Estimate each output's Hessian in its own coefficients, in time linear in the outputs.

    Parameters
    ----------
    design : Design
    curvature : Curvature

    Returns
    -------
    ndarray of shape (outputs, width + 1, width + 1), float64
    """
    own, size = curvature.own(), design.width + 1
    if design.is_sparse:
        free = np.ones((1, size), bool)
        return np.array([_sparse_hessian(design, Curvature(line[None]), free) for line in own])
    count = _BLOCK_ROWS_PER_COLUMN * size
    blocks, step = np.empty((len(own), size, size)), 1 + _VALUES_PER_CHUNK // (count * size)
    for start in range(0, len(own), step):
        lines = own[start : start + step]
        # A systematic sample. Without the root, a few rows would fill it and leave it singular.
        importance = np.sqrt(lines * (design.row_squares + 1) + 1e-200)
        importance *= count / importance.sum(axis=1, keepdims=True)
        drawn = np.searchsorted(importance.cumsum(), np.arange(len(lines) * count) + 0.5)
        values = np.ones((len(drawn), size))
        values[:, :-1] = design.block(drawn % design.n_rows, slice(None))
        values *= np.sqrt(lines.take(drawn) / importance.take(drawn))[:, None]
        stacked = values.reshape(len(lines), count, size)
        np.matmul(stacked.transpose(0, 2, 1), stacked, out=blocks[start : start + step])
    return blocks


def _sample(design: Design, curvature: Curvature, count: int) -> tuple[np.ndarray, Curvature]:
    """A systematic sample, weighted so that its Hessian estimates that of all the rows."""
    importance = curvature.own().sum(axis=0) * (design.row_squares + 1) + 1e-300
    inclusion = np.minimum(importance * (count / importance.sum()), 1)
    rows = np.flatnonzero(np.diff(np.floor(np.cumsum(inclusion) + 0.5), prepend=0))
    diagonal, coupling = curvature
    if coupling is not None:
        coupling = coupling[:, rows] / np.sqrt(inclusion[rows])
    return rows, Curvature(diagonal[:, rows] / inclusion[rows], coupling)


def _sparse_hessian(design: Design, curvature: Curvature, free: np.ndarray) -> np.ndarray:
    outputs, columns = np.nonzero(free)
    size = len(columns)
    places = np.where(free, np.cumsum(free).reshape(free.shape) - 1, -1)
    own = np.ascontiguousarray(curvature.own())
    coupling = own if curvature.coupling is None else curvature.coupling

    def block_hessian(rows: slice) -> np.ndarray:
        total = np.zeros((size, size))
        scratch = np.empty(size, np.uint32), np.empty(size)
        _add_rows(*design.by_row, own, coupling, places, rows.start, rows.stop, total, *scratch)
        return total

    half = sum_blocks(block_hessian, design.n_rows, design.entries if size < 1000 else 0)
    total = half + half.T
    np.fill_diagonal(total, half.diagonal())
    if design.offsets is not None:
        offsets, intercepts = np.append(design.offsets, 0)[columns], places[outputs, -1]
        total -= offsets[:, None] * total[intercepts]
        total -= total[:, intercepts] * offsets
    return total


@array_kernel(fastmath=True)
def _add_rows(
    entries: np.ndarray,
    columns: np.ndarray,
    starts: np.ndarray,
    own: np.ndarray,
    coupling: np.ndarray,
    places: np.ndarray,
    first_row: int,
    end_row: int,
    total: np.ndarray,
    found: np.ndarray,
    values: np.ndarray,
) -> None:
    """Add each pair of a row's entries to one side of the diagonal."""
    for row in range(first_row, end_row):
        count = 0
        for output in range(len(own)):
            first = count
            for entry in range(starts[row], starts[row + 1]):
                place = places[output, columns[entry]]
                if place >= 0:
                    found[count], values[count] = place, entries[entry]
                    count += 1
            found[count], values[count] = places[output, -1], 1.0
            count += 1
            same_found, same_values = found[first:count], values[first:count]
            for a in range(count - first):
                line = total[same_found[a]]
                scale = same_values[a] * own[output, row]
                for b in range(a + 1):
                    line[same_found[b]] += scale * same_values[b]
                scale = same_values[a] * coupling[output, row]
                for b in range(first):
                    line[found[b]] -= scale * values[b]
            for a in range(count - first):
                same_values[a] *= coupling[output, row]
