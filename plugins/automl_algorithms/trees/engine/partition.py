"""Sending a node's rows to its children."""

from automl_algorithms.trees.engine.forest import goes_right
from automl_algorithms.trees.native.routines import routine
from automl_algorithms.trees.native.structs import Bytes, Int32s


@routine
def partition(
    column: Bytes, test: int, sets: Bytes, rows: Int32s, count: int, spare: Int32s
) -> int:
    """Move the rows that go left to the front, in order, and return their number.

    Each row is written to both sides and one side advances, so there is no branch to mispredict.
    """
    n_right = 0
    for index in range(count):
        row = rows[index]
        rows[index - n_right] = row
        spare[n_right] = row
        n_right += goes_right(test, sets, column[row])
    right = rows + (count - n_right)
    for index in range(n_right):
        right[index] = spare[index]
    return count - n_right
