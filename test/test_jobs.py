import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.jobs import run_jobs


def square(settings, folder):
    """Notes each call in the folder `log`, where a file called `fail` or `die` asks for trouble, once."""
    log = Path(settings["log"])
    with (log / "calls").open("a") as calls:
        calls.write(f"{settings['n']}\n")
    (folder / "half").write_text("done")
    for trouble in ("fail", "die"):
        if settings["n"] == 2 and (log / trouble).exists():
            (log / trouble).unlink()
            if trouble == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            raise InputError("no good")
    return {"square": settings["n"] ** 2}


SQUARES = {f"job{n}": {"square": n * n} for n in range(5)}


@pytest.fixture
def jobs(tmp_path):
    return {f"job{n}": {"n": n, "log": str(tmp_path)} for n in range(5)}


def calls(tmp_path):
    return sorted(map(int, (tmp_path / "calls").read_text().split()))


def test_a_failed_suite_resumes_where_it_stopped(tmp_path, jobs):
    (tmp_path / "fail").touch()
    with pytest.raises(InputError, match="job2: no good"):
        run_jobs(square, jobs, tmp_path / "out", workers=1)
    assert sorted(os.listdir(tmp_path / "out")) == ["job0", "job1"]
    done = []
    assert run_jobs(square, jobs, tmp_path / "out", workers=1, on_done=done.append) == SQUARES
    assert calls(tmp_path) == [0, 1, 2, 2, 3, 4]
    assert done == list(jobs)


def test_a_killed_local_worker_is_reported_and_leaves_nothing_behind(tmp_path, jobs):
    (tmp_path / "die").touch()
    with pytest.raises(InputError, match="a worker was killed"):
        run_jobs(square, jobs, tmp_path / "out", workers=2)
    assert not (tmp_path / "out/job2").exists()
    assert run_jobs(square, jobs, tmp_path / "out", workers=2) == SQUARES
    assert sorted(os.listdir(tmp_path / "out")) == list(jobs)


def test_results_of_other_settings_are_never_reused(tmp_path, jobs):
    run_jobs(square, jobs, tmp_path / "out", workers=1)
    jobs["job1"]["n"] = 9
    with pytest.raises(InputError, match="job1 was made with other settings"):
        run_jobs(square, jobs, tmp_path / "out", workers=1)
    assert run_jobs(square, jobs, tmp_path / "out", workers=1, replace=True) == SQUARES | {"job1": {"square": 81}}
    assert calls(tmp_path) == [0, 1, 2, 3, 4, 9]
    assert sorted(os.listdir(tmp_path / "out")) == list(jobs)


def test_a_folder_of_the_users_own_is_never_replaced(tmp_path, jobs):
    (tmp_path / "job3").mkdir()
    (tmp_path / "job3/job.json").write_text('{"mine": 1}')
    with pytest.raises(InputError, match="job3 already exists"):
        run_jobs(square, jobs, tmp_path, replace=True)
    assert os.listdir(tmp_path) == ["job3"]


def test_a_dask_cluster_survives_a_killed_worker(tmp_path, jobs):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "die").touch()
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(n_workers=0, **local) as cluster:
        options = [
            "--no-nanny",
            "--no-dashboard",
            "--nthreads=1",
            "--host=127.0.0.1",
            "--dashboard-address=127.0.0.1:0",
        ]
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, *options]
        workers = [subprocess.Popen(command, cwd=Path(__file__).parent) for _ in range(2)]
        try:
            cluster.wait_for_workers(2, timeout=60)
            assert run_jobs(square, jobs, tmp_path / "out", scheduler=cluster.scheduler_address) == SQUARES
            assert {worker.poll() for worker in workers} == {None, -signal.SIGKILL}
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert sorted(os.listdir(tmp_path / "out")) == list(jobs)
