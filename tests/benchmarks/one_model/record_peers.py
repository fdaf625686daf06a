"""Record a peer's results in peers.csv. Run it with the Python of that peer's own environment.

python record_peers.py flaml FOLDER [TABLE ...]
"""

import argparse
import tempfile
from functools import partial
from importlib.metadata import version
from pathlib import Path

import pandas as pd
from held_out import CORES, RECORD, hold_out, measure, plainly_named, table_names

SECONDS = 60
METRICS = {"regression": "rmse", "binary": "roc_auc", "multiclass": "log_loss"}


def flaml(_scratch):
    from flaml import AutoML

    def fit(table):
        search = AutoML()
        search.fit(
            plainly_named(table.train),
            table.train_target,
            task="regression" if table.task == "regression" else "classification",
            metric=METRICS[table.task],
            time_budget=SECONDS,
            n_jobs=CORES,
            seed=0,
            verbose=0,
        )
        predict = search.predict if table.task == "regression" else search.predict_proba
        return lambda frame: predict(plainly_named(frame))

    return fit


def autogluon(scratch, presets=None):
    from autogluon.tabular import TabularPredictor

    def fit(table):
        predictor = TabularPredictor(
            "__target__", table.task, eval_metric=METRICS[table.task], path=scratch, verbosity=0
        )
        rows = table.train.assign(__target__=table.train_target)
        predictor.fit(rows, presets=presets, time_limit=SECONDS, num_cpus=CORES)
        # Otherwise each prediction would be timed with the loading of its models.
        predictor.persist()
        predict = predictor.predict if table.task == "regression" else predictor.predict_proba
        return partial(predict, as_pandas=False)

    return fit


def scripted(_scratch):
    from scripted_search import fit

    return fit


#: Each peer's distribution, and a function that imports it and returns its `fit`.
PEERS = {
    "flaml": ("flaml", flaml),
    "autogluon": ("autogluon.tabular", autogluon),
    "autogluon_best": ("autogluon.tabular", partial(autogluon, presets="best_quality")),
    "scripted": ("xgboost-cpu", scripted),
}


def record(peer, folder, name):
    package, load = PEERS[peer]
    with tempfile.TemporaryDirectory() as scratch:
        result = measure(load(scratch), hold_out(folder, name))
    row = pd.DataFrame([{"peer": peer, "version": version(package), "table": name, **result}])
    rows = pd.concat([pd.read_csv(RECORD), row]) if RECORD.exists() else row
    rows = rows.drop_duplicates(["peer", "table"], keep="last").sort_values(["peer", "table"])
    rows.to_csv(RECORD, index=False, float_format="%.6g")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("folder", type=Path, help="Parquet tables with a manifest.csv")
    parser.add_argument("tables", nargs="*")
    arguments = parser.parse_args()
    for table_name in arguments.tables or table_names(arguments.folder):
        record(arguments.peer, arguments.folder, table_name)
