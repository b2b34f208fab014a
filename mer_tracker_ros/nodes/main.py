"""The entry point of every executable: the only place in the nodes that exits the process."""

import logging
import os
import signal
import sys
from importlib import import_module
from typing import Any, NoReturn

import rclpy
import rclpy.logging
from rclpy.signals import SignalHandlerOptions

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.nodes.process import nodes, running, stopping

_SIGNALS = signal.SIGINT, signal.SIGTERM
# Each has a function of the executable's name.
_MODULES = {
    "tracker": "fusion",
    "fusion_3d": "fusion",
    "synchronizer": "synchronizer",
    "event_patch_tracker": "stages",
    "image_relocalizer": "stages",
    "kalman_fusion": "stages",
    "display": "display",
    "replay": "replay",
    "sim_driver": "sim_driver",
    "benchmark": "benchmark",
}


class _ToRosLog(logging.Handler):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._logger = rclpy.logging.get_logger(name)

    def emit(self, record: logging.LogRecord) -> None:
        # rclpy ties a severity to each line that calls it.
        if record.levelno >= logging.ERROR:
            self._logger.error(self.format(record))
        elif record.levelno >= logging.WARNING:
            self._logger.warning(self.format(record))
        else:
            self._logger.info(self.format(record))


def _interrupt(*_: Any) -> None:
    """It never raises: an exception that lands while a Numba kernel is returning crashes the process."""
    if stopping.is_set():  # the terminal and `ros2 launch` each send a signal
        return
    stopping.set()
    if not running.is_set():  # still compiling or rendering, so there is nothing to save
        for node in nodes:
            node.destroy_node()  # or its shared memory would stay behind
        os._exit(0)


def main(executable: str) -> NoReturn:
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    log, status = logging.getLogger("mer_tracker_ros"), 0
    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
        for number in _SIGNALS:
            signal.signal(number, _interrupt)
        log.addHandler(_ToRosLog(executable))
        log.setLevel(logging.INFO)
        getattr(import_module(f"mer_tracker_ros.nodes.{_MODULES[executable]}"), executable)()
    except KeyboardInterrupt:  # from `check_stopping`
        pass
    except (InputError, OSError) as error:
        stopping.set()
        log.error("%s", error)
        status = 1
    finally:
        stopping.set()
        rclpy.try_shutdown()
    for number in _SIGNALS:  # Python is about to put back the handlers that kill
        signal.signal(number, signal.SIG_IGN)
    sys.exit(status)
