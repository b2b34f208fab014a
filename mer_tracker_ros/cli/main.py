"""The mer-tracker command. This is the only place that exits the process."""

import io
import logging
import os
import sys
from typing import NoReturn

import typer
from pydantic import ValidationError

from mer_tracker_ros.cli.bench import bench
from mer_tracker_ros.cli.calibrate import board, calibrate
from mer_tracker_ros.cli.check import check
from mer_tracker_ros.cli.demo import demo
from mer_tracker_ros.cli.evaluate import evaluate
from mer_tracker_ros.cli.pictures import export, render, view
from mer_tracker_ros.cli.simulate import simulate
from mer_tracker_ros.cli.track import track
from mer_tracker_ros.cli.train import train
from mer_tracker_ros.errors import InputError
from mer_tracker_ros.interrupts import safe_interrupts
from mer_tracker_ros.io.text.invalid import describe_invalid

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
app.command()(demo)
app.command()(track)
app.command()(check)
app.command()(calibrate)
app.command()(board)
app.command()(bench)
app.command()(simulate)
app.command()(train)
app.command("eval")(evaluate)
app.command()(render)
app.command()(view)
app.command()(export)

# Newer Typer carries its own copy of Click, and exports neither's UsageError.
_UsageError: type[Exception] = typer.BadParameter.__mro__[1]
_INTERRUPTED = 130


@app.callback()
def _overview() -> None:
    """Track points in 3D from RGB and event cameras, causally and in real time."""


class _WarningPrinter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because a progress bar replaces sys.stderr while it shows.
        print(f"{record.levelname.lower()}: {record.getMessage()}", file=sys.stderr)


def main(arguments: list[str] | None = None) -> NoReturn:
    # A file that does not decode gets our one line, not also the decoder's.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names may hold what the terminal cannot show
    logger, printer = logging.getLogger("mer_tracker_ros"), _WarningPrinter()
    logger.addHandler(printer)
    try:
        arguments = sys.argv[1:] if arguments is None else arguments
        with safe_interrupts():
            status = app(arguments or ["--help"], prog_name="mer-tracker", standalone_mode=False)
    except _UsageError as error:
        _fail(error.format_message(), 2)  # type: ignore[attr-defined]
    except ValidationError as error:
        _fail(describe_invalid(error))
    except InputError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (KeyboardInterrupt, typer.Abort):
        _fail("interrupted", _INTERRUPTED)
    finally:
        logger.removeHandler(printer)
    sys.exit(status or 0)


def _fail(cause: str, status: int = 1) -> NoReturn:
    print(f"error: {' '.join(cause.splitlines())}", file=sys.stderr)
    sys.exit(status)


if __name__ == "__main__":
    main()
