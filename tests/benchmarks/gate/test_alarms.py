"""How often `automl.check`, with default settings, cries wolf and how often it misses.

Every trial is a whole check on real tables and built-in learners, with a fault laid over them.
"""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pytest

import automl

PLUGIN = Path(__file__).parents[2] / "gate" / "faulty.py"
#: By baseline: its tables as (name, rows, metric), and its learners.
BASELINES = {
    "small": (
        [
            ("auto_mpg", 300, "rmse"),
            ("breast_cancer", 300, "roc_auc"),
            ("penguins", 300, "accuracy"),
        ],
        ["xgb_style", "random_forest"],
    ),
    "auc": ([("phoneme", 5_000, "roc_auc")], ["xgb_style"]),
    "rmse": ([("diamonds", 5_000, "rmse")], ["gbm"]),
    "log_loss": ([("adult", 5_000, "log_loss")], ["xgb_style"]),
}
LARGE = ["auc", "rmse", "log_loss"]
RISE, SLOWDOWN = 0.03, 0.25
BUSY_LOOP = "import numpy\na = numpy.ones(9_000_000)\nwhile True: a += 1; sum(range(400_000))"


def plan():
    """(kind, baseline, faults, whether another program keeps a core busy), the kinds in turns."""
    for turn in range(20):
        large, seed = LARGE[turn % 3], 3 * turn + 1
        yield "unchanged", "small", {}, False
        yield "unchanged", large, {}, True
        yield "unchanged", "small" if turn % 2 else large, {}, bool(turn % 2)
        yield "reseeded", "small", {"reseed": seed}, turn % 4 == 0
        yield "reseeded", large if turn % 2 else "small", {"reseed": seed + 1}, False
        yield "slower", large, {"predict" if turn % 4 == 3 else "fit": SLOWDOWN}, turn % 5 == 0
        yield "worse", large, {"reseed": seed + 2, "noise": None}, False


@contextmanager
def faults(fault):
    os.environ["GATE_FAULTS"] = json.dumps(fault)
    try:
        yield
    finally:
        del os.environ["GATE_FAULTS"]


@contextmanager
def busy_core():
    with subprocess.Popen([sys.executable, "-c", BUSY_LOOP]) as process:
        try:
            yield
        finally:
            process.kill()


def write_suite(folder, name, real_table):
    tables, learners = BASELINES[name]
    algorithms = [f"faulty_{learner}" for learner in learners] + ["ensemble"] * (len(learners) > 1)
    lines = [f"algorithms = {algorithms}", f"plugins = ['{PLUGIN}']", "outer_folds = 3"]
    for table, rows, metric in tables:
        frame, target, _ = real_table(table)
        frame.assign(y=target).sample(rows, random_state=0).to_parquet(folder / f"{table}.parquet")
        lines += [
            "[[tables]]",
            f"source = '{table}.parquet'",
            "target = 'y'",
            f"metric = '{metric}'",
        ]
    (folder / f"{name}.toml").write_text("\n".join(lines))


def noise_for_rise(folder, name):
    """The noise in predictions that raises the error by RISE, found with runs of its own."""

    def error(noise, seed):
        with faults({"noise": noise, "reseed": seed}):
            out = folder / f"{name}-{seed}-{noise}"
            records = automl.run(folder / f"{name}.toml", trials=1, out=out, progress=False).records
        scores = [
            t.outer_score for t in records.trials if t.algorithm != "baseline" and t.split >= 0
        ]
        return sum(map(records.datasets[0].error, scores))

    noise, clean = 0.3, error(0, 1000)
    noise *= (RISE / (error(noise, 1000) / clean - 1)) ** 0.5
    return noise * (RISE / (error(noise, 1000) / clean - 1)) ** 0.5


def run_trial(folder, noises, kind, name, fault, is_busy):
    if "noise" in fault:
        fault = fault | {"noise": noises[name]}
    began = time.monotonic()
    with faults(fault), busy_core() if is_busy else nullcontext():
        verdict = automl.check(folder / f"{name}.json", progress=False)
    quantity = next((q for q in ("fit", "predict") if q in fault), "quality")
    [aimed, *_] = [
        f for f in verdict.findings if f.quantity == quantity and "faulty" in f.algorithm
    ]
    is_right = aimed.outcome == "worse" if kind in ("slower", "worse") else verdict.passed
    moved = [vars(f) for f in verdict.findings if f.outcome != "within margin"]
    seconds = time.monotonic() - began
    return {
        "kind": kind,
        "baseline": name,
        "busy": is_busy,
        "right": is_right,
        "change": aimed.change,
        "seconds": seconds,
        "moved": moved,
    }


def test_false_alarms_and_catches(request, tmp_path, real_table, benchmark):
    folder = request.config.getoption("--gate-folder") or tmp_path
    deadline = time.monotonic() + request.config.getoption("--gate-seconds")
    folder.mkdir(exist_ok=True)
    file = folder / "trials.json"
    state = json.loads(file.read_text()) if file.exists() else {"noises": {}, "trials": []}
    noises, trials = state["noises"], state["trials"]

    def checkpoint():
        file.write_text(json.dumps(state))
        if time.monotonic() > deadline:
            pytest.skip(f"{len(trials)} trials are done. Run the same command to go on.")

    for name in (name for name in BASELINES if name not in noises):
        write_suite(folder, name, real_table)
        options = {"out": folder / name, "save_baseline": folder / f"{name}.json"}
        automl.run(folder / f"{name}.toml", trials=1, progress=False, **options)
        noises[name] = noise_for_rise(folder, name) if name in LARGE else 0
        checkpoint()
    kinds, steps = request.config.getoption("--gate-kinds").split(","), list(plan())
    for number, step in enumerate(steps):
        if step[0] in kinds and number not in {trial["number"] for trial in trials}:
            trials.append({"number": number, **run_trial(folder, noises, *step)})
            checkpoint()
    if len(trials) < len(steps):
        pytest.skip("Trials of other kinds are still to run.")

    wrong = Counter(trial["kind"] for trial in trials if not trial["right"])
    rises = [trial["change"] for trial in trials if trial["kind"] == "worse"]
    benchmark.pedantic(run_trial, (folder, noises, *next(plan())), rounds=1)
    benchmark.extra_info.update(wrong=wrong, mean_rise=sum(rises) / len(rises))
    print(f"\ntrials {Counter(trial['kind'] for trial in trials)}, {benchmark.extra_info}")
    assert wrong["unchanged"] + wrong["reseeded"] <= 1
    assert wrong["slower"] <= 1
    assert wrong["worse"] <= 1
