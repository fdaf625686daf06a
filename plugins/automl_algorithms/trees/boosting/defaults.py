"""What a booster that stops early chooses for many classes and many rows. It needs no Numba."""

import automl

MULTI_OUTPUT = "multi_output_tree"
MIN_CLASSES_FOR_ONE_TREE = 10
#: Smaller samples than these end at a higher error than all rows would.
_MIN_ROWS_TO_SAMPLE = 1_000_000
_SAMPLED_ROWS, _MIN_SHARE = 400_000, 0.1
#: With fewer columns, drawing the sample takes longer than the histograms that it spares.
_MIN_COLUMNS_TO_SAMPLE = 16


def automatic_share(n_rows: int, n_columns: int) -> float:
    """Give the `gradient_subsample` that None stands for in a search."""
    if n_rows < _MIN_ROWS_TO_SAMPLE or n_columns < _MIN_COLUMNS_TO_SAMPLE:
        return 1.0
    return round(max(_SAMPLED_ROWS / n_rows, _MIN_SHARE), 2)


def automatic_settings(
    params: automl.Params, n_rows: int, n_columns: int, n_classes: int, is_single_fit: bool
) -> automl.Params:
    """Choose `multi_strategy` and `gradient_subsample`, where they are None and would pay.

    Parameters
    ----------
    params : mapping
        A learner's parameters.
    n_rows, n_columns, n_classes : int
    is_single_fit : bool
        Such a fit keeps all its rows, since no other trial would gain the time.

    Returns
    -------
    dict
        The values to use in place of None. A refit with a fixed number of rounds needs them too.
    """
    chosen: dict[str, float | str] = {}
    if n_classes >= MIN_CLASSES_FOR_ONE_TREE:
        chosen["multi_strategy"] = MULTI_OUTPUT
    if (share := automatic_share(n_rows, n_columns)) < 1 and not is_single_fit:
        chosen["gradient_subsample"] = share
    return {name: x for name, x in chosen.items() if name in params and params[name] is None}
