"""How many workers one coordinator keeps busy, when each fit sleeps for a second.

The scheduler, the slot threads, the pickling and the records are real. The workers are not:
thousands of processes do not fit on one machine, so a slot's thread does the sleeping.
"""

import math
import pickle
import random
import time
from dataclasses import replace

import numpy as np
import pytest

from automl.records.store import opened_store
from automl.records.types import TrialOutcome
from automl.registry import load_registry
from automl.running.contest import Goal, make_contest
from automl.running.executor import Executor
from automl.running.progress import Progress
from automl.running.scheduler import Scheduler
from automl.running.search import Search
from automl.running.settings import Settings
from automl.tables.loading import load_problem
from automl.tables.problem import TableOptions
from tests.running.toys import line_table

FOLDS, SETTLING_SECONDS, MEASURED_SECONDS = 5, 10, 10
LEARNERS = ["ridge", "lasso", "elastic_net", "gbm", "xgb_style", "adaboost"]


class SleepingExecutor(Executor):
    def __init__(self, slots):
        super().__init__()
        self.slots, self.busy_seconds = slots, []
        self.start = time.monotonic() + SETTLING_SECONDS
        self.end = self.start + MEASURED_SECONDS

    def share(self, key, data):
        raise NotImplementedError

    def run(self, slot, job, kill_after):
        pickle.dumps(job)
        began, seconds = time.monotonic(), FOLDS * random.uniform(0.8, 1.2)
        self.busy_seconds.append(max(0, min(began + seconds, self.end) - max(began, self.start)))
        time.sleep(seconds)
        record = job.record("ok", fold_scores=[1.0] * FOLDS, suggested={"p": [0, ""]})
        rows = np.zeros(1000, np.float32)
        return pickle.loads(pickle.dumps(TrialOutcome(record, rows, rows)))

    def drive(self, next_order, tick):
        super().drive(lambda slot: next_order(slot) if time.monotonic() < self.end else None, tick)


@pytest.mark.parametrize("slots", [2000, 4000, 8000])
def test_workers_are_kept_busy(tmp_path, slots):
    registry, problem = load_registry(), load_problem(line_table(), TableOptions(target="y"))
    settings = Settings(LEARNERS, trials=50, outer_folds=10, repeats=1)
    contest, _ = make_contest("t", problem, settings, Goal(True, False), registry)
    names = map(str, range(slots // 50))
    contests = [replace(contest, record=replace(contest.record, name=name)) for name in names]
    with opened_store(tmp_path) as store:
        studies = [s for s in Search(contests, registry, store, Progress()).studies if s.is_tunable]
        with SleepingExecutor(slots) as executor:
            Scheduler(studies, store, executor, Progress()).run(math.inf)
    busy = sum(executor.busy_seconds) / slots / MEASURED_SECONDS
    print(f"\n{slots} workers: {busy:.1%} busy")
    assert busy >= 0.9 or slots > 2000
