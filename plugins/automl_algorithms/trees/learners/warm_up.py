"""Loading or compiling every kernel that a learner needs, ahead of any timing."""

from importlib import import_module

import automl
from automl_algorithms._numba.threads import compile_tasks
from automl_algorithms.trees.bagging.bagger import grow_deep_tree
from automl_algorithms.trees.binning.derived import derive_rows
from automl_algorithms.trees.binning.edges import find_edges
from automl_algorithms.trees.binning.features import read_rows
from automl_algorithms.trees.binning.layout import (
    count_sparse_cells,
    list_sparse_cells,
    transpose_dense,
)
from automl_algorithms.trees.binning.mapper import bin_rows
from automl_algorithms.trees.binning.sparse import bin_stored_values, write_columns
from automl_algorithms.trees.boosting.booster import boost
from automl_algorithms.trees.learners.adaboost import add_adaboost_rounds
from automl_algorithms.trees.predictor import predict_rows


def warm_up(name: str, task: automl.Task) -> None:
    """Load or compile the kernels with which the learner `name` fits and predicts this task."""
    import_module(f"automl_algorithms.trees.learners.{name}")
    tasks = [
        read_rows,
        find_edges,
        bin_rows,
        bin_stored_values,
        write_columns,
        transpose_dense,
        count_sparse_cells,
        list_sparse_cells,
        predict_rows,
    ]
    is_deep = name == "random_forest" or (name == "adaboost" and task == "multiclass")
    tasks.append(grow_deep_tree if is_deep else boost)
    own = {
        "adaboost": [add_adaboost_rounds],
        "cat_style": [derive_rows],
        "feature_boost": [derive_rows],
    }
    compile_tasks(tasks + own.get(name, []))
