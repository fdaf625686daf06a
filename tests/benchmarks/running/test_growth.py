"""Time and memory at ten times the rows, trials or tables, and how well budgets are kept."""

import numpy as np
import pandas as pd
import pytest

from tests.benchmarks.running.commands import cost_of, megabytes_in


def write_table(path, rows, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 10))).add_prefix("x")
    frame.assign(y=frame.x0 * frame.x1 + frame.x2 + random.normal(size=rows)).to_parquet(path)


@pytest.mark.parametrize("grown", ["rows", "trials", "tables"])
def test_ten_times_the_work(tmp_path, grown):
    costs = []
    for factor in (1, 10):
        size = {"rows": 3000, "trials": 5, "tables": 2}
        size[grown] *= factor
        (folder := tmp_path / f"tables{factor}").mkdir()
        for seed in range(size["tables"]):
            write_table(folder / f"{seed}.parquet", size["rows"], seed)
        options = (
            "--target=y",
            "--algorithms=ridge,xgb_style,ensemble",
            "--trials",
            size["trials"],
        )
        cost = cost_of("run", folder, *options, "--out", out := tmp_path / f"run{factor}")
        costs.append(np.array([cost.seconds, cost.peak_megabytes, megabytes_in(out)]))
    ratios = costs[1] / costs[0]
    print(f"\n10x {grown}: time, memory, folder grow {ratios.round(1)} from {costs[0].round(1)}")
    assert (ratios < 11).all()


@pytest.mark.parametrize(
    ("command", "rows", "budget"), [("fit", 5000, 5), ("run", 5000, 10), ("run", 300_000, 30)]
)
def test_a_budget_covers_the_whole_command(tmp_path, command, rows, budget):
    write_table(table := tmp_path / "table.parquet", rows)
    cost = cost_of(command, table, "--target=y", "--time-budget", budget, "--out", tmp_path / "run")
    print(f"\n{command} on {rows} rows: {cost.seconds:.1f} s of {budget} s")
    assert cost.seconds == pytest.approx(budget, rel=0.05, abs=1)
    assert (tmp_path / "run" / "model").exists()
