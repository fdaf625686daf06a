"""The records do not depend on how many jobs run at once, or on the order in which they end."""

import math
import random
from dataclasses import replace
from types import SimpleNamespace

import pytest

from automl._utils.progress import Progress
from automl.execution.context import WorkerContext
from automl.records.store import Store
from automl.registry import load_registry
from automl.running.experiment import make_experiment
from automl.running.settings import Settings
from automl.search.scheduler import Scheduler
from automl.search.study import RunMode, Study
from automl.search.trial import FoldJob
from automl.tables.loading import load_problem
from automl.tables.options import TableOptions
from tests.running.toy_plugin import toy
from tests.running.toys import line_table, scores


class Shuffler:
    """An executor whose running jobs end in a random order."""

    def __init__(self, worker, slots, seed):
        self.worker, self.slots, self.random = worker, slots, random.Random(seed)
        self.jobs, self.max_trials_at_once = [], 0

    def drive(self, next_submission, tick):
        running = {}
        while True:
            for slot in set(range(self.slots)) - running.keys():
                if submission := next_submission(slot):
                    running[slot] = submission
            if not running:
                return
            numbers = {getattr(job, "trial", job).number for job, _, _ in running.values()}
            self.max_trials_at_once = max(self.max_trials_at_once, len(numbers))
            job, finish, _ = running.pop(self.random.choice(sorted(running)))
            self.jobs.append(job)
            finish(self.worker.execute(job))


def search(slots, seed=0, fails=False):
    problem, registry = load_problem(line_table(151), TableOptions("y")), load_registry()
    plan = make_experiment("t", problem, Settings(trials=16), RunMode.FIT, registry)

    def before(train, params, context):
        """The settings that fail on the last fold are mostly pruned before it."""
        if fails and params["penalty"] > 60 and context.seed == plan.place(-1).fit_seed(4):
            raise RuntimeError("diverged")

    algorithm, store = replace(toy("line", before), starts=[{"penalty": 900.0}]), Store()
    plugins = SimpleNamespace(
        metrics=registry.metrics, algorithms=SimpleNamespace(find={"line": algorithm}.get)
    )
    executor = Shuffler(
        WorkerContext(plugins, lambda _: plan.data, 1, store.artifacts), slots, seed
    )
    study = Study(plan, algorithm, -1, "key")
    Scheduler([study], store, executor, Progress()).run(math.inf)
    assert store.trials(study.index()) == list(study.trials)
    return study, executor


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize(("slots", "seed"), [(2, 0), (3, 1), (8, 2), (32, 3)])
def test_any_number_of_workers_gives_the_same_records(slots, seed, fails):
    alone, _ = search(1, fails=fails)
    together, executor = search(slots, seed, fails)
    assert scores(together) == scores(alone)
    assert [t.predictions for t in together.trials] == [t.predictions for t in alone.trials]
    assert {"ok", "pruned"} <= {trial.status for trial in alone.trials}
    assert any(isinstance(job, FoldJob) for job in executor.jobs)
    assert executor.max_trials_at_once > 1


def test_a_search_goes_on_when_more_jobs_run_than_a_shrunken_cluster_has_slots(monkeypatch):
    alone, _ = search(1)

    def drive_after_losing_workers(self, next_submission, tick, drive=Shuffler.drive):
        self.slots = 2
        drive(SimpleNamespace(**vars(self) | {"slots": 8}), next_submission, tick)

    monkeypatch.setattr(Shuffler, "drive", drive_after_losing_workers)
    assert scores(search(8)[0]) == scores(alone)
