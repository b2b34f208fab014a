"""What every node's process needs: its node, its parameters and a thread that receives."""

import difflib
import gc
import inspect
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from pydantic import BaseModel, ValidationError
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.experimental import EventsExecutor
from rclpy.node import Node
from rclpy.task import Future

from mer_tracker_ros.config import Config
from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.text.invalid import describe_invalid
from mer_tracker_ros.live import settings

_log = logging.getLogger(__name__)

NAMESPACE = "mer_tracker"  # unless it is remapped

running, stopping = threading.Event(), threading.Event()
nodes: list[Node] = []

# One parameter file may serve all the nodes, so each lets the others' names pass.
_KNOWN = {name for model in (Config, *settings.MODELS) for name in model.model_fields}
_KNOWN |= {"use_sim_time", "start_type_description_service"}


def check_stopping() -> None:
    """Every loop that waits calls this."""
    if stopping.is_set():
        raise KeyboardInterrupt


def sleep(seconds: float) -> None:
    check_stopping()
    while seconds > 0:
        time.sleep(min(seconds, 0.1))
        seconds -= 0.1
        check_stopping()


def new_node(name: str) -> Node:
    node = Node(name, namespace=NAMESPACE, automatically_declare_parameters_from_overrides=True)
    nodes.append(node)
    for given in node.get_parameters_by_prefix(""):
        if given not in _KNOWN and not given.startswith("qos_overrides."):
            near = difflib.get_close_matches(given, _KNOWN, n=1)
            raise InputError(f"there is no parameter {given}" + (f"; did you mean {near[0]}?" if near else ""))
    return node


def declare[Model: BaseModel](
    node: Node, model: type[Model], on_change: Callable[[Model], None] | None = None
) -> Model:
    """The model's fields as parameters, which are read-only without `on_change`. ROS has no null, so "" is None."""
    for name, default in model().model_dump(mode="json").items():
        if node.has_parameter(name):
            node.undeclare_parameter(name)
        description = model.model_fields[name].description or ""
        descriptor = ParameterDescriptor(description=description, dynamic_typing=True, read_only=on_change is None)
        node.declare_parameter(name, "" if default is None else default, descriptor)

    def read(changed: list[Any]) -> Model:
        given = [*node.get_parameters(list(model.model_fields)), *changed]
        values = {one.name: one.value for one in given if one.name in model.model_fields}
        try:
            return model(**{name: value for name, value in values.items() if value != ""})
        except ValidationError as error:
            raise InputError(f"parameter {describe_invalid(error)}") from None

    def validate(changed: list[Any]) -> SetParametersResult:
        try:
            read(changed)
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    if on_change:
        node.add_on_set_parameters_callback(validate)
        node.add_post_set_parameters_callback(lambda changed: on_change(read(changed)))
    return read([])


def declare_config(node: Node) -> Config:
    return settings.causal(declare(node, Config))


def steady_timer(node: Node, period_s: float, callback: Callable[[], None]) -> Any:
    """It keeps running when simulated time stands still."""
    return node.create_timer(period_s, lambda: _logged(callback), clock=Clock(clock_type=ClockType.STEADY_TIME))


def with_info(callback: Callable[[Any, dict[str, int]], None]) -> Callable[..., None]:
    """A subscription's callback that also gets the message's times. rclpy 7.1.6's EventsExecutor passes both as one."""

    def call(*arguments: Any) -> None:
        _logged(callback, *(arguments if len(arguments) == 2 else arguments[0]))

    call.__signature__ = inspect.signature(callback)  # type: ignore[attr-defined]  # rclpy goes by it
    return call


def _logged(callback: Callable[..., None], *arguments: Any) -> None:
    """That executor also loses the traceback of a callback that fails."""
    try:
        callback(*arguments)
    except Exception as error:
        _log.error("%s", error, exc_info=not isinstance(error, InputError))
        raise


@contextmanager
def spinning(node: Node) -> Iterator[None]:
    """Runs the node's callbacks on a second thread. If one fails, the process is asked to stop."""
    executor, done, errors = EventsExecutor(), threading.Event(), []
    executor.add_node(node)

    def spin() -> None:
        try:
            while not done.is_set():
                executor.spin_until_future_complete(Future(), timeout_sec=0.1)  # spin_once costs more per message
        except Exception as error:
            errors.append(error)
            stopping.set()

    thread = threading.Thread(target=spin, name="receiver")
    running.set()
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        executor.shutdown()
        node.destroy_node()
        if errors:
            raise InputError(f"stopped, as a callback failed: {errors[0]!r}")


def load_kernels() -> None:
    """Before subscribing, so that no tick waits for them."""
    import cv2

    from mer_tracker_ros.live.warm_up import warm_up_any_rig

    _log.info("loading the tracker (the first start compiles it, for about a minute)")
    cv2.setNumThreads(1)  # waking its pool takes longer than these small images do
    warm_up_any_rig()
    gc.collect()
    gc.freeze()  # or each full collection would walk all of Numba, for longer than several ticks


def optional(module: str, without: str) -> Any:
    """One of the three modules whose ROS package may be missing; if so, None, and the log says what that costs."""
    try:
        return import_module(f"mer_tracker_ros.nodes.{module}")
    except ModuleNotFoundError as error:
        _log.warning("%s is not installed, so %s", error.name, without)
        return None
