"""The time to go from records to all four files in a new process, imports included."""

import pickle
import subprocess
import sys

import pytest

from tests.statistics.made_up import examined_records, searched_records

ALGORITHMS = [f"algorithm_{index}" for index in range(12)]
RENDER = """
import pickle, sys, automl, automl_reports
results = automl.Results(pickle.load(sys.stdin.buffer))
for writer in automl_reports.automl_report_writers():
    writer.render(results)
"""
CASES = {
    "one table": (lambda: examined_records("abcdefgh", "ny", ALGORITHMS, n_splits=15), 1.5),
    "suite": (lambda: searched_records(ALGORITHMS, n_tables=9, n_splits=3), 5),
}


@pytest.mark.parametrize("case", CASES)
def test_rendering(benchmark, case):
    make_records, most_seconds = CASES[case]
    options = {"input": pickle.dumps(make_records()), "check": True}
    benchmark.pedantic(subprocess.run, ([sys.executable, "-c", RENDER],), options, rounds=3)
    assert benchmark.stats["median"] < most_seconds
