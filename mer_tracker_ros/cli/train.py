"""mer-tracker train"""

import importlib.util
from pathlib import Path
from typing import Annotated

import typer

from mer_tracker_ros.cli.options import with_shared_options
from mer_tracker_ros.cli.progress import progress_bars
from mer_tracker_ros.errors import missing_extra
from mer_tracker_ros.learning.settings import TrainSettings


@with_shared_options
def train(
    out: Annotated[Path, typer.Argument(help="The run's folder. A run that was stopped carries on from it.")],
    settings: TrainSettings,
    data: Annotated[Path | None, typer.Option(metavar="DIR", help="Where clips are kept; OUT/clips if unset.")] = None,
    start_from: Annotated[Path | None, typer.Option(metavar="RUN", help="Begin with this run's weights.")] = None,
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda", help="auto takes CUDA where torch has it.")] = "auto",
    workers: Annotated[int | None, typer.Option(metavar="N", help="Processes that make clips; one per core.")] = None,
) -> None:
    """Train a learned method on simulated clips, and export it for --weights."""
    from rich.progress import TaskID

    if not all(map(importlib.util.find_spec, ("torch", "onnxscript", "safetensors"))):
        raise missing_extra("training", "train")
    from mer_tracker_ros.learning.run import run_training

    bars = dict[str, TaskID]()
    with progress_bars() as progress:

        def report(task: str, done: int, total: int, losses: dict[str, float]) -> None:
            if task not in bars:
                bars[task] = progress.add_task(task, total=total, completed=done)
            progress.update(bars[task], completed=done)
            if losses:
                print(
                    f"{task} {done}/{total}",
                    *(f"{name} {loss:.3f}" for name, loss in losses.items()),
                    sep="  ",
                    flush=True,
                )

        leads = run_training(
            settings, out, data=data, start_from=start_from, device=device, workers=workers, report=report
        )
    if leads:
        print(f"Weights  {out}\nCurves   {out / 'curves.csv'}")
