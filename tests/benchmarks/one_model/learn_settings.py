"""Learn the built-in algorithms' starts, and their portfolio, costs and priorities.

    python learn_settings.py FOLDER --cache CACHE

Random settings are fitted on made-up tables, and on the training rows of FOLDER's real ones. The
benchmarks' test rows, and the tables that TabArena has too, are never used. CACHE keeps each
setting's predictions, so the script resumes: delete an algorithm's folder there when it changes.
"""

import argparse
import json
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from candidates import wide_candidates
from held_out import CORES, hold_out, table_names
from portfolio import Outcomes, choose_portfolio, fit_cost
from pyarrow.parquet import read_schema
from synthetic import TEST_ROWS, synthetic_table
from threadpoolctl import threadpool_limits

import automl
from automl._utils.plain import digest
from automl.registry import load_registry
from automl.search.sampling import propose
from automl.search.space import SpaceChanges
from automl.tables.schema import Schema
from automl_algorithms._common.registration import PORTFOLIO_FILE, STARTS_FILE, STARTS_TABLES_FILE

IN_TABARENA = ("credit_g", "concrete", "california_housing", "diamonds")
#: With many rows of many classes, each would take several times as long as any other table.
TOO_SLOW = ("letter", 9)
SYNTHETIC_SEEDS = [seed for seed in range(15) if seed not in TOO_SLOW]
MAX_ROWS = 15_000
#: Of five folds, as many are fitted as it takes to validate on this many rows.
VALID_ROWS, MAX_FOLDS = 1000, 3
CANDIDATES_PER_PARAMETER = 4
STARTS = 4
#: In log error: the price of doubling the time, and the most that one table may count for.
PRICE_OF_TIME, MAX_GAIN, MAX_LOSS = 0.004, 0.1, 0.3
#: How much a start's error counts on the tables where another start is better.
OWN_MERIT = 0.2
#: The sum of the priorities, beside a plugin's default of 1, and that of an unchosen algorithm.
TOTAL_PROMISE, MIN_PROMISE = 30, 0.3
FIRST_ALGORITHM = "xgb_style"


def real_tables(folder):
    return [name for name in table_names(folder) if name not in (*IN_TABARENA, *TOO_SLOW)]


@lru_cache(1)
def folds_of(folder, table):
    """Triples of training rows, rows to stop early on, and rows to score."""
    if isinstance(table, int):
        frame, target, task = synthetic_table(table)
    else:
        held = hold_out(folder, table)
        frame, target, task = held.train, held.train_target.to_numpy(), held.task
    n_classes = 0 if task == "regression" else int(target.max()) + 1
    target = target.astype(np.int32) if n_classes else (target - target.mean()) / target.std()
    whole = automl.Fold(Schema.infer_all(frame).apply(frame), target, task, n_classes)
    if isinstance(table, int):
        n_rows = len(target) - TEST_ROWS
        return [list(map(whole.take, np.split(np.arange(len(target)), [n_rows * 4 // 5, n_rows])))]
    numbers = np.arange(min(len(target), MAX_ROWS)) % 5
    return [
        [whole.take(np.flatnonzero(rows)) for rows in (numbers != fold, *[numbers == fold] * 2)]
        for fold in range(min(MAX_FOLDS, -(-5 * VALID_ROWS // len(numbers))))
    ]


def draw(algorithm, starts, seed, train):
    return propose(replace(algorithm, starts=starts), SpaceChanges(), 1, (), seed, train)


def space_candidates(algorithm, trains):
    """Drawn on each table in turn, since a range may depend on the data."""
    if algorithm.space is None:
        return []
    count = CANDIDATES_PER_PARAMETER * max(2, len(draw(algorithm, (), 0, trains[0])[1]))
    drawn = (draw(algorithm, (), seed, trains[seed % len(trains)])[1] for seed in range(count))
    return [
        {name: float(f"{v:.2g}") if isinstance(v, float) else v for name, (v, _) in one.items()}
        for one in drawn
    ]


def fit(algorithm, params, folds):
    """The seconds of one fit, and then each scored row's residual or probability of its class."""
    algorithm.warm_up(folds[0][0].task)
    seconds, values = 0.0, []
    for seed, (train, valid, scored) in enumerate(folds):
        began = time.process_time()
        try:
            model = algorithm.fit(
                train, valid, algorithm.defaults | params, automl.FitContext(seed)
            )
            predictions = model.predict(scored.table, 1)
        except automl.BadSettingError:  # it then counts as the worst of guesses
            predictions = np.zeros((len(scored.target), train.n_classes or 1)).squeeze()
        seconds += time.process_time() - began
        if train.n_classes:
            values.append(predictions[np.arange(len(predictions)), scored.target])
        else:
            values.append(predictions - scored.target)
    return np.concatenate([[max(seconds / len(folds), 1e-4)], *values], dtype=np.float32)


def evaluate(folder, cache, candidates, table):
    """The table's shape, and the seconds and `Outcomes` of (algorithm, setting, is a start)."""
    algorithms, folds, rows = load_registry().algorithms, folds_of(folder, table), []
    train = folds[0][0]
    for name, setting, is_start in candidates:
        params = draw(algorithms[name], [setting], 0, train)[0] if is_start else setting
        if not (path := cache / name / f"{table} {digest(params)}.npy").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with threadpool_limits(1):
                np.save(path, fit(algorithms[name], params, folds))
        rows.append(np.load(path))
    rows, n_outputs = np.array(rows), train.n_classes if train.task == "multiclass" else 1
    shape = train.table.n_rows, train.table.n_columns, n_outputs
    return shape, rows[:, 0], Outcomes(rows[:, 1:], train.n_classes > 0, shape[0])


def choose_starts(errors, seconds):
    """From (tables, candidates) logs less the defaults'. The cheapest start comes first."""
    costs = np.clip(errors + PRICE_OF_TIME * seconds / np.log(2), -MAX_GAIN, MAX_LOSS)
    chosen, best = [], np.zeros((len(costs), 1))
    for _ in range(STARTS):
        means = (np.minimum(costs, best) + OWN_MERIT * costs).mean(axis=0)
        means[chosen] = np.inf
        chosen.append(int(means.argmin()))
        best = np.minimum(best, costs[:, chosen[-1:]])
    return sorted(chosen, key=lambda candidate: seconds[:, candidate].mean())


def learn_starts(candidates, tables, seconds, default_of):
    errors, starts = np.array([table.log_error(table.values) for table in tables]), {}
    relative = [logs - logs[:, default_of] for logs in (errors, np.log(seconds))]
    for name in sorted({name for name, _, is_start in candidates if is_start}):
        own = [n for n, each in enumerate(candidates) if each[0] == name and each[2]]
        chosen = choose_starts(*(logs[:, own] for logs in relative))
        starts[name] = [candidates[own[index]][1] for index in chosen]
    return starts


def as_hints(chosen, candidates, costs, default_of):
    """An algorithm's priority follows its share of the portfolio, and most of all of its start."""
    hints = {candidates[n][0]: {"cost": costs[n], "portfolio": []} for n in np.unique(default_of)}
    weights = dict.fromkeys(hints, 0.0)
    for rank, number in enumerate(chosen):
        name = candidates[number][0]
        weights[name] += costs[number][0] ** 0.3 / (rank + 3)
        if number != default_of[number]:
            hints[name]["portfolio"].append([candidates[number][1], costs[number]])
    for name, weight in weights.items():
        promise = max(TOTAL_PROMISE * weight / sum(weights.values()), MIN_PROMISE)
        hints[name]["promise"] = round(promise, 1)
    return hints


def judge(tables, choose, first, seconds):
    """Portfolios of some lengths, on tables that they were not learnt on, beside random ones."""
    random, rows = np.random.default_rng(0), []
    for half in (0, 1):
        chosen = choose(tables[half::2])
        for length in (5, 10, 20, 40):
            for table in tables[1 - half :: 2]:
                order = random.permutation(len(seconds))
                affordable = np.cumsum(seconds[order]) <= seconds[chosen[:length]].sum()
                errors = map(table.error, (chosen[:length], [first, *order[affordable]]))
                rows.append([length, *(error - table.error([first]) for error in errors)])
    logs = pd.DataFrame(rows, columns=["settings", "learnt", "random, in the same time"])
    print(f"The ensemble's error as a share of the default {FIRST_ALGORITHM}'s, median of tables:")
    print(np.exp(logs.groupby("settings").median()).round(3).to_string())


def write(path, content):
    """JSON with a line for each setting, or for each table."""
    text = json.dumps(content, sort_keys=True).replace('], "', '],\n "').replace('}, "', '},\n "')
    path.write_text(text.replace("}, {", "},\n  {").replace("]], [{", "]],\n  [{") + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="Parquet tables with a manifest.csv")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--only-fit", nargs="+", metavar="ALGORITHM", help="and write nothing")
    parser.add_argument("--jobs", type=int, default=CORES)
    arguments, algorithms = parser.parse_args(), load_registry().algorithms
    folder = arguments.folder
    own = [n for n, plugin in algorithms.providers.items() if plugin.package == "automl-suite"]
    trains = [folds_of(folder, name)[0][0] for name in real_tables(folder)]
    names = arguments.only_fit or [name for name in own if name != "baseline"]
    candidates = [(name, each, False) for name in names for each in [{}, *wide_candidates(name)]]
    # A start may suit only some tables, so none is a candidate for the portfolio.
    n_eligible = len(candidates)
    for name in names:
        candidates += [(name, each, True) for each in space_candidates(algorithms[name], trains)]
    default_of = np.array([candidates.index((name, {}, False)) for name, _, _ in candidates])
    with ProcessPoolExecutor(arguments.jobs) as pool:
        run = partial(evaluate, folder, arguments.cache, candidates)
        results = pool.map(run, [*real_tables(folder), *SYNTHETIC_SEEDS])
        shapes, seconds, tables = zip(*results, strict=True)
    if arguments.only_fit:
        return
    seconds = np.array(seconds, float)
    write(STARTS_FILE, learn_starts(candidates, tables, seconds, default_of))
    columns = {name: read_schema(folder / f"{name}.parquet").names for name in real_tables(folder)}
    write(STARTS_TABLES_FILE, columns)
    tables = [table._replace(values=table.values[:n_eligible]) for table in tables]
    costs = [fit_cost(np.array(shapes), column) for column in seconds.T[:n_eligible]]
    usual, first = np.array(costs)[:, 0], candidates.index((FIRST_ALGORITHM, {}, False))
    default_of = default_of[:n_eligible]
    choose = partial(choose_portfolio, seconds=usual, default_of=default_of, first=first)
    write(PORTFOLIO_FILE, as_hints(choose(tables), candidates, costs, default_of))
    judge(tables, choose, first, usual)


if __name__ == "__main__":
    main()
