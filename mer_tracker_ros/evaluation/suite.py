"""Several runs over several scenes, as resumable jobs."""

import hashlib
import json
import logging
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.evaluation.fingerprint import code_fingerprint, content_fingerprint
from mer_tracker_ros.evaluation.report import write_report
from mer_tracker_ros.evaluation.resampling import FILLINGS
from mer_tracker_ros.evaluation.results import Result, Results, mean_scores
from mer_tracker_ros.evaluation.scene_run import RUNS, Protocol, Scene, run_and_score
from mer_tracker_ros.io.atomic import replacing
from mer_tracker_ros.io.rigs.rig_file import RIG_FILE_SUFFIXES
from mer_tracker_ros.jobs import run_jobs

_log = logging.getLogger(__name__)

FORMAT_VERSION = 1
SCORES_NAME, REPORT_NAME = "scores.json", "report.html"


def find_scenes(path: Path, queries: Path | None = None, truth: Path | None = None) -> dict[str, Scene]:
    """`path` is a scene's folder or its bag, a folder of scenes, any other recording, or a truth file alone."""
    path = (path.parent if path.name == "bag" and path.is_dir() else path).resolve(strict=True)
    queries, truth = (file and file.resolve(strict=True) for file in (queries, truth))
    if path.is_file() and path.suffix.lower() in (".npz", ".txt", ".csv"):
        return {path.parent.name if path.stem == "truth" else path.stem: Scene(truth=path)}
    if (path / "bag").is_dir():
        return {path.name: _scene_in(path, queries, truth)}
    folders = sorted(bag.parent for bag in path.glob("*/bag") if not bag.parent.name.startswith("."))
    if not folders:
        return {path.stem: Scene(recording=path, queries=queries, truth=truth)}
    if queries or truth:
        raise InputError(f"{path} is a suite, whose scenes have their own queries and truth")
    return {folder.name: _scene_in(folder) for folder in folders}


def evaluate(
    scenes: Mapping[str, Scene],
    out: Path,
    runs: Sequence[str] = (),
    files: Mapping[str, Path] | None = None,
    protocol: Protocol | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    on_done: Callable[[str], None] = lambda job: None,
) -> Results:
    """Make the `runs`, score them beside the named track `files`, and write scores.json and report.html in `out`.

    For a suite each of `files` is a folder, with SCENE.npz, SCENE.mcap or SCENE/tracks.* for every scene.
    """
    files, protocol = files or {}, protocol or Protocol()
    _check(scenes, runs, files, protocol)
    fingerprint = cache(_fingerprint)
    jobs, places = {}, {}
    given = [Path(name).expanduser() for name in (protocol.config.weights, protocol.config.fusion_weights) if name]
    weights = [file for path in given for file in (sorted(path.glob("*")) if path.is_dir() else [path])]
    weights = [file for file in weights if file.is_file()]
    for name, scene in scenes.items():
        for run in dict.fromkeys([*files, *runs]):
            file = _track_file(files[run], name, len(scenes)) if run in files else None
            inputs = (scene.recording, scene.queries, scene.truth, protocol.rig_file, file, *weights)
            settings = {
                "scene": scene.model_dump(mode="json"),
                "protocol": protocol.model_dump(mode="json"),
                "run": run,
                "file": file and str(file),
                "inputs": [fingerprint(path) for path in inputs if path],
                "code": code_fingerprint(),
            }
            # The digest in the name keeps a job from ever replacing, or standing in for, one with other settings.
            digest = hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:12]
            job = re.sub(r"[^\w-]", "_", f"{name[:80]}-{run[:80]}-{digest}")
            jobs[job], places[job] = settings, (name, run)
    done = run_jobs(run_and_score, jobs, out / "runs", workers=workers, scheduler=scheduler, on_done=on_done)
    results: dict[str, dict[str, Result]] = {name: {} for name in scenes}
    for job, (name, run) in places.items():
        if result := done[job]:
            results[name][run] = result
            if "tracks" in result:
                result["tracks"] = str(out / "runs" / job / result["tracks"])
    if skipped := [run for run in runs if not any(run in scene for scene in results.values())]:
        message = f"{', '.join(skipped)} cannot be made from these cameras and this truth"
        if not any(results.values()):
            raise InputError(message)
        _log.warning(message)
    _write_scores(out / SCORES_NAME, results, protocol)
    write_report(out / REPORT_NAME, results)
    return results


def _scene_in(folder: Path, queries: Path | None = None, truth: Path | None = None) -> Scene:
    own_queries, own_truth = (next(folder.glob(name), None) for name in ("queries.csv", "truth.npz"))
    return Scene(recording=folder / "bag", queries=queries or own_queries, truth=truth or own_truth)


def _check(scenes: Mapping[str, Scene], runs: Sequence[str], files: Mapping[str, Path], protocol: Protocol) -> None:
    for run in runs:
        if run not in RUNS:
            raise InputError(f"there is no run {run!r}; the runs are {', '.join(RUNS)}")
    for name, path in files.items():
        if name in (*runs, *FILLINGS):
            raise InputError(f"{path} is named {name}, like a run; give it as OTHER_NAME={path}")
    if not runs and not files:
        raise InputError("there is nothing to score: give track files or --runs")
    if protocol.seeded and (protocol.start_s or protocol.duration_s):
        raise InputError("--seeded scores whole scenes, so it takes no --start or --duration")
    for name, scene in scenes.items():
        if scene.truth is None and protocol.leave_out is None:
            raise InputError(f"{name} has no truth; give --truth FILE, or --leave-out CAMERA to check against a camera")


def _fingerprint(path: Path) -> str:
    # A rig file can name calibrations and videos anywhere, so what was made with one is never reused.
    return uuid.uuid4().hex if path.suffix.lower() in RIG_FILE_SUFFIXES else content_fingerprint(path)


def _track_file(given: Path, scene: str, scene_count: int) -> Path:
    given = given.resolve(strict=True)
    if not given.is_dir():
        if scene_count > 1:
            raise InputError(f"{given} is one file, but a suite needs a folder with tracks for each scene")
        return given
    candidates = [given / f"{stem}{suffix}" for stem in (scene, f"{scene}/tracks") for suffix in (".npz", ".mcap")]
    found = [path for path in candidates if path.is_file()]
    if len(found) != 1:
        raise InputError(f"{given} has {len(found)} track files for {scene}; it needs one, such as {scene}.npz")
    return found[0]


def _write_scores(path: Path, results: Results, protocol: Protocol) -> None:
    scenes = {
        name: {run: {"scores": result["scores"], "tracks": result.get("tracks")} for run, result in runs.items()}
        for name, runs in results.items()
    }
    content = {"format_version": FORMAT_VERSION, "protocol": protocol.model_dump(mode="json")}
    with replacing(path) as temporary:
        temporary.write_text(json.dumps({**content, "mean": mean_scores(results), "scenes": scenes}, indent=1))
