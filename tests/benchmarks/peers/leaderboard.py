"""Ranks our learners beside the peers on a folder of tables, and prints Markdown for the docs.

    pip install ./plugins/peers
    python tests/benchmarks/peers/leaderboard.py --tables FOLDER

The folder holds Parquet files and a manifest.csv. Every algorithm gets the same share of time.
"""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path

import pandas as pd

import automl

OURS = ["xgb_style", "cat_style", "gbm", "random_forest", "adaboost", "elastic_net"]
PEERS = ["xgboost", "lightgbm", "catboost", "hist_gradient_boosting"]
FOLDS = 3


def write_suite(options):
    """A suite file over the tables, each cut to a random sample of at most `--rows` rows."""
    manifest = pd.read_csv(options.tables / "manifest.csv", index_col="name")
    options.out.mkdir(parents=True, exist_ok=True)
    sections = []
    for name, row in manifest.loc[options.only or manifest.index].iterrows():
        frame = pd.read_parquet(options.tables / f"{name}.parquet")
        sample = frame.sample(min(options.rows, len(frame)), random_state=0).sort_index()
        sample.to_parquet(options.out / f"{name}.parquet", index=False)
        entry = {"source": f"{name}.parquet", "target": row["target"], "task": row["task"]}
        sections += ["[[tables]]", *(f"{key} = {json.dumps(text)}" for key, text in entry.items())]
    (suite := options.out / "peers.toml").write_text("\n".join(sections), "utf-8")
    return suite


def markdown(rows):
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def ranking(results):
    by_algorithm = results.leaderboard.groupby("algorithm")
    trials = by_algorithm["trials"].median() / FOLDS
    first_trials = [trial for trial in results.records.trials if trial.number == 0]
    cut = {(t.algorithm, t.dataset) for t in first_trials if t.cut_short_at is not None}
    cut_tables = Counter(algorithm for algorithm, _ in cut)
    headings = ["Algorithm", "Elo", "95% interval", "Mean rank", "Best on", "Fit"]
    return [
        {heading: cell.text for heading, cell in row.items()}
        | {"Trials a split": f"{trials[row['Algorithm'].text]:.0f}"}
        | {"Cut short": str(cut_tables[row["Algorithm"].text] or "")}
        for row in results.ranking_rows(*headings, "Failed", "Unfinished")
    ]


def scores(results):
    rows = []
    for table, board in results.leaderboard.groupby("dataset", sort=False):
        cells = dict.fromkeys(OURS + PEERS, "")
        for place, row in enumerate(board.itertuples()):
            text = f"{float(f'{row.score:.4g}'):g}" if row.status == "ok" else row.status
            if row.algorithm in cells:
                cells[row.algorithm] = text if place else f"**{text}**"
        rows.append({"Table": table, "Metric": board["metric"].iloc[0], **cells})
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=Path, required=True)
    parser.add_argument("--only", nargs="+", metavar="TABLE")
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--seconds", type=float, default=450)
    parser.add_argument("--trials", type=int, help="equal trials in place of equal time; slower")
    parser.add_argument("--out", type=Path, default=Path("runs/peers"))
    options = parser.parse_args()
    results = automl.run(
        write_suite(options),
        algorithms=OURS + PEERS,
        time_budget=None if options.trials else options.seconds,
        trials=options.trials,
        folds=FOLDS,
        outer_folds=FOLDS,
        out=options.out / "run",
    )
    effort = f"{options.seconds:g} s in all, shared equally, so a faster algorithm gets more trials"
    if options.trials:
        effort = f"{options.trials}-trial searches"
    method = (
        f"{len(results.comparisons)} tables, each cut to at most {options.rows:,} rows; {FOLDS} "
        f"outer and {FOLDS} inner folds; {effort}. Fit and trials are medians over the tables. "
        '"Cut short" counts the tables on which even the default setting ran out of time.'
    )
    print(method, markdown(ranking(results)), markdown(scores(results)), sep="\n\n")
    print(*results.warnings, sep="\n", file=sys.stderr)


if __name__ == "__main__":
    main()
