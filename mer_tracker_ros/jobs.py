"""Run a suite's jobs on local cores or a Dask cluster, and pick up after an interruption."""

import glob
import json
import multiprocessing
import os
import shutil
import uuid
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from mer_tracker_ros.errors import InputError, missing_extra
from mer_tracker_ros.io.atomic import writing_errors

FORMAT_VERSION = 1
RECORD_NAME = "job.json"
_CONNECT_TIMEOUT_S = 10
_WORKER_TIMEOUT_S = 120

Work = Callable[[dict[str, Any], Path], Any]
_Task = tuple[Work, dict[str, Any], Path]


def run_jobs(
    work: Work,
    jobs: Mapping[str, Mapping[str, Any]],
    folder: Path,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    replace: bool = False,
    on_done: Callable[[str], None] = lambda name: None,
) -> dict[str, Any]:
    """Call `work(settings, empty_folder)` for each named job; return the results by name, in the jobs' order.

    `work` is a module-level function. Settings and results are JSON values, and the settings must name everything
    that the result depends on. A job's files appear as `folder/name` only once it has finished, and it is not run
    again. One that finished with other settings is refused or, with `replace`, deleted and made again.
    Dask workers need this package, and `folder` at the same path.
    """
    if workers is not None and workers < 1:
        raise InputError(f"the number of workers must be at least 1, not {workers}")
    folder = Path(folder).resolve()
    tasks: list[_Task] = []
    for name, given in jobs.items():
        if name in ("", "..") or Path(name).name != name:
            raise InputError(f"{name!r} cannot name a job's folder")
        settings, target = json.loads(json.dumps(dict(given))), folder / name
        if _is_done(work, settings, target):
            on_done(name)
            continue
        is_free = not target.exists() or (target.is_dir() and target != Path.cwd() and not any(target.iterdir()))
        if not is_free and _record(target) is None:
            raise InputError(f"{target} already exists and is not a finished job; choose another place")
        if not is_free and not replace:
            raise InputError(f"{target} was made with other settings; delete it or choose another place")
        tasks.append((work, settings, target))
    with writing_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
    with closing(_on_dask(tasks, scheduler) if scheduler else _on_this_machine(tasks, workers)) as finished:
        for target in finished:
            if not target.exists():
                raise InputError(f"{target} was written where this machine cannot see it; workers must share {folder}")
            for abandoned in folder.glob(f".{glob.escape(target.name)}.{'?' * 32}.partial"):
                shutil.rmtree(abandoned, ignore_errors=True)
            on_done(target.name)
    return {name: (_record(folder / name) or {})["result"] for name in jobs}


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _identity(work: Work, settings: dict[str, Any]) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "work": f"{work.__module__}.{work.__name__}", "settings": settings}


def _record(target: Path) -> dict[str, Any] | None:
    try:
        record = json.loads((target / RECORD_NAME).read_bytes())
    except (OSError, ValueError):
        return None
    return record if isinstance(record, dict) and {"format_version", "work", "result"} <= record.keys() else None


def _is_done(work: Work, settings: dict[str, Any], target: Path) -> bool:
    record = _record(target) or {}
    return all(record.get(key) == value for key, value in _identity(work, settings).items())


def _run(task: _Task) -> Path:
    work, settings, target = task
    if _is_done(work, settings, target):  # by a worker that died before it could say so
        return target
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}.partial")
    try:
        with writing_errors(target):
            draft.mkdir(parents=True)
        try:
            result = work(settings, draft)
        except InputError as error:
            raise InputError(f"{target.name}: {error}") from error
        with writing_errors(target):
            (draft / RECORD_NAME).write_text(json.dumps({**_identity(work, settings), "result": result}, indent=1))
            if _record(target) is not None:
                target.rename(target.with_name(f".{target.name}.{uuid.uuid4().hex}.partial"))
            draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return target


def _on_this_machine(tasks: list[_Task], workers: int | None) -> Generator[Path, None, None]:
    workers = min(workers or core_count(), len(tasks))
    if workers <= 1:
        yield from map(_run, tasks)
        return
    # Forking is unsafe once OpenCV or a progress bar has started threads.
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        # Jobs are handed out one by one: the pool would start those in its queue even after Ctrl-C or an error.
        waiting = iter(tasks)
        running = {pool.submit(_run, task) for task in islice(waiting, workers)}
        try:
            while running:
                done, running = wait(running, return_when=FIRST_COMPLETED)
                yield from (future.result() for future in done)
                running |= {pool.submit(_run, task) for task in islice(waiting, len(done))}
        except BrokenProcessPool:
            raise InputError(
                "a worker was killed, perhaps for memory; run again to resume, with fewer workers"
            ) from None


def _on_dask(tasks: list[_Task], scheduler: str) -> Generator[Path, None, None]:
    try:
        import distributed
    except ImportError:
        raise missing_extra("a scheduler", "dask") from None
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_WORKER_TIMEOUT_S)
        except TimeoutError:
            raise InputError(f"the Dask scheduler at {scheduler} has no workers") from None
        # The scheduler gives a dead worker's jobs to another.
        futures = [client.submit(partial(_run, task), key=f"{task[2].name}-{uuid.uuid4().hex}") for task in tasks]
        try:
            yield from (future.result() for future in distributed.as_completed(futures, loop=client.loop))
        except distributed.KilledWorker as error:
            raise InputError(f"a job killed every worker that tried it, perhaps for memory: {error.task}") from None
