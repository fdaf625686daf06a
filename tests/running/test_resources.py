import os
import subprocess
import sys

import pytest

import automl
from automl.running import resources
from tests.running.toys import line_table, toy_run


def test_small_tables_get_workers_and_large_ones_threads(monkeypatch):
    monkeypatch.setattr(resources, "available_memory", lambda: 10**12)
    assert resources.divide_cpus(16, n_studies=60, table_cells=10**5) == (16, 1)
    assert resources.divide_cpus(16, n_studies=2, table_cells=10**5) == (2, 8)
    assert resources.divide_cpus(16, n_studies=60, table_cells=10**8) == (4, 4)
    assert resources.divide_cpus(1, n_studies=60, table_cells=10**8) == (1, 1)


def test_workers_are_limited_by_memory(monkeypatch):
    monkeypatch.setattr(resources, "available_memory", lambda: 10**9)
    assert resources.divide_cpus(16, n_studies=60, table_cells=10**5) == (4, 4)


def test_a_table_that_cannot_fit_is_refused_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "available_memory", lambda: 1000)
    line_table().to_csv(tmp_path / "big.csv", index=False)
    with pytest.raises(automl.InputError, match=r'fit\("big.parquet", "target"\)'):
        toy_run(tmp_path / "run", source=tmp_path / "big.csv")
    assert not (tmp_path / "run").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="cgroups are Linux's")
def test_a_container_with_one_cpu_on_a_large_host_gets_one():
    script = """
import builtins, io, os
real_open, real_exists, quota = open, os.path.exists, "/sys/fs/cgroup/cpu.max"
from automl.cpus import cpu_budget
import joblib
os.cpu_count, os.sched_getaffinity = lambda: 64, lambda pid: set(range(64))
os.path.exists = lambda path: path == quota or real_exists(path)
def fake_open(path, *rest, **options):
    return io.StringIO("100000 100000") if path == quota else real_open(path, *rest, **options)
builtins.open = fake_open
print(cpu_budget(None))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "1"


def test_kernels_run_where_their_cache_cannot_be_written(tmp_path):
    (blocked := tmp_path / "file").touch()
    script = "import automl_algorithms.linear.descent as d; assert d._has_grown(1.0, 2.0, 1.0)"
    environment = os.environ | {"AUTOML_CACHE_DIR": str(blocked / "cache")}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"Compiling kernels" in done.stderr
