"""mer-tracker eval"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mer_tracker_ros.cli.options import QueriesOption, RecordingOptions, with_shared_options
from mer_tracker_ros.cli.progress import progress_bars
from mer_tracker_ros.config import Config
from mer_tracker_ros.errors import InputError
from mer_tracker_ros.names import split_names

if TYPE_CHECKING:
    from mer_tracker_ros.evaluation.results import Results

_RUNS_HELP = (
    "What to run and score, of tracker, frames-only, klt, held, interpolated and extrapolated. "
    "Without track files: tracker, klt and, given truth.npz, held and interpolated."
)


@with_shared_options
def evaluate(
    source: RecordingOptions,
    config: Config,
    tracks: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME=]TRACKS...", help="Track files, or folders of them for a suite."),
    ] = None,
    queries: QueriesOption = None,
    truth: Annotated[Path | None, typer.Option(metavar="FILE", help="truth.npz, or id t x y text.")] = None,
    runs: Annotated[str | None, typer.Option(metavar="NAMES", help=_RUNS_HELP)] = None,
    leave_out: Annotated[
        str | None, typer.Option(metavar="CAMERA", help="Track without this frame camera, and check against it.")
    ] = None,
    subset: Annotated[bool, typer.Option("--subset", help="Score only the ids that a run has.")] = False,
    seeded: Annotated[bool, typer.Option("--seeded", help="Score points that the tracker chose itself.")] = False,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the report, scores and tracks.")] = Path("evaluation"),
    workers: Annotated[int | None, typer.Option(metavar="N", help="Local processes; one per core if unset.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler.")] = None,
) -> None:
    """Score the tracker, baselines and track files side by side. INPUT may also be a scene, a suite or a truth file."""
    from mer_tracker_ros.evaluation import suite
    from mer_tracker_ros.evaluation.scene_run import Protocol

    scenes, files = suite.find_scenes(source.path, queries, truth), _named_files(tracks or [])
    names = [name.lower() for name in split_names(runs or "")]
    if runs is None and not files:
        has_dense_truth = any(scene.truth and scene.truth.suffix.lower() == ".npz" for scene in scenes.values())
        names = ["tracker", "klt", *(["held", "interpolated"] if has_dense_truth and not seeded else [])]
    protocol = Protocol(
        config=config,
        rig_file=source.rig and source.rig.resolve(strict=True),
        cameras=source.camera_names,
        use_depth=not source.no_depth,
        frame=source.frame,
        start_s=source.start,
        duration_s=source.duration,
        leave_out=leave_out and leave_out.strip().strip("/"),
        subset=subset,
        seeded=seeded,
    )
    if workers is None and len(scenes) == 1:
        workers = 1  # more would take longer to start than they save
    with progress_bars() as progress:
        bar = progress.add_task("Evaluating", total=len(scenes) * (len(names) + len(files)))
        results = suite.evaluate(
            scenes,
            out,
            names,
            files,
            protocol,
            workers=workers,
            scheduler=scheduler,
            on_done=lambda _: progress.advance(bar),
        )
    print_scores(results)
    print(f"Report  {out / suite.REPORT_NAME}\nScores  {out / suite.SCORES_NAME}")


def print_scores(results: "Results") -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from mer_tracker_ros.evaluation.results import mean_scores, run_notes, score_text

    means = mean_scores(results)
    title = f"mean of {len(results)} scenes" if len(results) > 1 else next(iter(results))
    columns = [Column(Text(run), justify="right", overflow="fold") for run in means]
    table = Table(Column(Text(title), overflow="fold"), *columns, box=None, pad_edge=False)
    for name in dict.fromkeys(name for scores in means.values() for name in scores):
        table.add_row(name, *(score_text(name, scores.get(name)) for scores in means.values()))
    Console().print(table)
    for note in run_notes(results):
        print(note)


def _named_files(arguments: list[str]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for argument in arguments:
        name, _, path = argument.partition("=")
        if not path or Path(argument).exists():
            name, path = argument, argument
            if [Path(other).name for other in arguments].count(Path(path).name) == 1:
                name = Path(path).resolve().name
        if name in files:
            raise InputError(f"two runs are named {name}")
        files[name] = Path(path).expanduser()
    return files
