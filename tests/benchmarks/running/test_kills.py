"""100 SIGKILLs at random moments, each followed by the same command."""

import random
import shutil
import subprocess
import time

from automl.errors import InputError
from automl.records.store import opened_store, read_run
from tests.running.toys import scores, start_command

KILLS = 100


def start(folder):
    return start_command(folder, "line,other_line,ensemble", trials=12, jobs=2)


def surviving_trials(folder):
    """Read from a copy, so that the next run meets the files just as the kill left them."""
    copy = folder.with_name("copy")
    shutil.rmtree(copy, ignore_errors=True)
    try:
        with opened_store(shutil.copytree(folder, copy)) as store:
            return [trial for trial in store.read_run().trials if trial.algorithm != "ensemble"]
    except (FileNotFoundError, InputError):
        return []


def test_kills_lose_no_finished_trial(tmp_path):
    with start(tmp_path) as run:
        run.stderr.readline()  # the table is read, and the folder is open
        began = time.monotonic()
        run.communicate()
    seconds, expected = time.monotonic() - began, scores(read_run(tmp_path / "run"))
    moments, kills, mid_search, ends = random.Random(0), 0, 0, 0
    while kills < KILLS:
        shutil.rmtree(tmp_path / "run")
        survivors = []
        while True:
            with start(tmp_path) as run:
                run.stderr.readline()
                try:
                    run.communicate(timeout=moments.uniform(0, seconds) if kills < KILLS else None)
                    break
                except subprocess.TimeoutExpired:
                    run.kill()
            earlier, survivors = survivors, surviving_trials(tmp_path / "run")
            assert all(trial in survivors for trial in earlier)
            kills, mid_search = kills + 1, mid_search + (len(survivors) > len(earlier))
        records, ends = read_run(tmp_path / "run"), ends + 1
        assert run.returncode == 0
        assert all(trial in records.trials for trial in survivors)  # timings too: none ran again
        assert scores(records) == expected
    print(f"\n{kills} kills, {mid_search} of them after new trials, in {ends} runs to the end")
