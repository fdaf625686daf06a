import json
import subprocess
import sys
from contextlib import ExitStack, suppress

import distributed
import psutil
import pytest

import automl
from automl.records.store import read_run
from tests.running.toys import scores, start_command, toy_run, wait_until


@pytest.fixture
def cluster(tmp_path, fits, monkeypatch):
    """A real scheduler and two workers with stock settings, each in a folder of its own."""
    monkeypatch.setenv("TOY_SLEEP", "0.02")
    contact = tmp_path / "scheduler.json"
    with ExitStack() as stack:

        def start(name, *arguments):
            (folder := tmp_path / name).mkdir()
            command = [
                sys.executable,
                "-m",
                "dask",
                *arguments,
                "--host=127.0.0.1",
                "--no-dashboard",
            ]
            process = psutil.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)
            stack.callback(kill_tree, process)
            return process

        start(
            "scheduler",
            "scheduler",
            "--port=0",
            "--dashboard-address=127.0.0.1:0",
            f"--scheduler-file={contact}",
        )
        workers = [
            start(
                name, "worker", f"--scheduler-file={contact}", "--nthreads=1", "--local-directory=."
            )
            for name in ("first", "second")
        ]
        wait_until(lambda: contact.exists() and contact.read_text().endswith("}"))
        address = json.loads(contact.read_text())["address"]
        client = stack.enter_context(distributed.Client(address, set_as_default=False))
        client.wait_for_workers(2, timeout=90)
        yield address, client, workers


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            member.kill()
        process.wait()


def job_processes(worker):
    commands = []
    for child in worker.children(recursive=True):
        with suppress(psutil.Error):
            commands.append(child.cmdline())
    return [command for command in commands if "automl.running.worker" in command]


def test_a_cluster_gives_the_local_scores_through_a_lost_worker(cluster, tmp_path, fits):
    address, client, (doomed, survivor) = cluster
    with start_command(tmp_path, "sleepy,ensemble", scheduler=address, trials=8) as run:
        wait_until(lambda: len({pid for _, pid in fits()}) == 2)
        assert len(list(tmp_path.glob("*/**/automl-*/" + "?" * 32))) == 2  # the table, once each
        kill_tree(doomed)
        errors = run.communicate()[1]
    assert run.returncode == 0, errors
    local = toy_run(tmp_path / "local", "sleepy,ensemble", trials=8)
    assert scores(read_run(tmp_path / "run")) == scores(local.records)

    options = {"scheduler": client, "function": automl.fit, "fit_timeout": 1}
    board = toy_run(tmp_path / "client", "line,hangs,segfaults", **options).leaderboard
    assert dict(zip(board.algorithm, board.status, strict=True)) == {
        "line": "ok", "hangs": "timeout", "segfaults": "crash",
    }  # fmt: skip
    wait_until(lambda: not job_processes(survivor), 20)

    with start_command(tmp_path, "hangs", scheduler=address) as run:
        hung = sum(name == "hangs" for name, _ in fits())
        wait_until(lambda: sum(name == "hangs" for name, _ in fits()) > hung)
        run.kill()
    wait_until(lambda: not job_processes(survivor), 20)
    wait_until(lambda: not list(tmp_path.glob("second/**/automl-*")), 20)
