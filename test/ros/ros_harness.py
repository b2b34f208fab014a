"""Real nodes in their own processes, and a node in the test's process to talk to them."""

import os
import signal
import subprocess
import threading
import time
from collections import defaultdict
from pathlib import Path

import pytest

rclpy = pytest.importorskip("rclpy", reason="needs ROS 2: run test/ros/run.sh")
pytest.importorskip("mer_tracker_ros.msg", reason="needs the package built by colcon: run test/ros/run.sh")

import yaml  # noqa: E402
from ament_index_python import get_package_prefix  # noqa: E402
from diagnostic_msgs.msg import DiagnosticArray  # noqa: E402
from mer_tracker_ros.msg import PointTrack3D  # noqa: E402
from rcl_interfaces.srv import SetParameters  # noqa: E402
from rclpy.executors import SingleThreadedExecutor  # noqa: E402
from rclpy.parameter import Parameter  # noqa: E402

from mer_tracker_ros.io.tracks.track_message import deserialize  # noqa: E402

FIVE_NODES = ("synchronizer", "event_patch_tracker", "image_relocalizer", "kalman_fusion", "fusion_3d")
# Frames come 8 to 11 ms late. At the default of 10, the host's jitter would decide which tick gets them.
LATENCY_MS = 15
PATIENCE_S = 180  # only ever used up by a failure


class Process:
    def __init__(self, command, log, environment):
        self._log, self._is_interrupted = log, False
        with log.open("w") as file:
            self.popen = subprocess.Popen(
                command, stdout=file, stderr=subprocess.STDOUT, env=environment, start_new_session=True, cwd=log.parent
            )

    @property
    def log(self):
        return self._log.read_text()

    @property
    def memory_mb(self):
        return int(Path(f"/proc/{self.popen.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6

    def wait(self):
        return self.popen.wait(PATIENCE_S)

    def press_ctrl_c(self):
        """Once, and to the whole process group."""
        if self.popen.poll() is None and not self._is_interrupted:
            self._is_interrupted = True
            os.killpg(self.popen.pid, signal.SIGINT)

    def interrupt(self):
        """Returns the exit status."""
        self.press_ctrl_c()
        try:
            return self.wait()
        except subprocess.TimeoutExpired:
            os.killpg(self.popen.pid, signal.SIGKILL)
            return self.popen.wait()


class Graph:
    """A ROS domain of its own, on this host."""

    def __init__(self, folder, domain):
        self.folder, self._processes, self._clients = folder, [], {}
        os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
        self.environment = os.environ | {"ROS_DOMAIN_ID": str(domain), "PYTHONUNBUFFERED": "1"}
        self._context = rclpy.Context()
        rclpy.init(
            args=[], context=self._context, domain_id=domain, signal_handler_options=rclpy.SignalHandlerOptions.NO
        )
        self.node = rclpy.create_node("test", context=self._context)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._spin)
        self._thread.start()
        self.statuses = defaultdict(list)
        self.node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 100)

    def _spin(self):
        while not self._done.is_set():
            self._executor.spin_once(timeout_sec=0.05)

    def _on_diagnostics(self, message):
        for status in message.status:
            self.statuses[status.name].append({"message": status.message} | {v.key: v.value for v in status.values})

    def status(self, name):
        return self.statuses[name][-1] if self.statuses[name] else defaultdict(str)

    def run(self, *command):
        log = self.folder / f"{len(self._processes)}-{Path(command[0]).name}.log"
        self._processes.append(Process(list(map(str, command)), log, self.environment))
        return self._processes[-1]

    def start(self, executable, *arguments, **parameters):
        file = self.folder / f"{len(self._processes)}.yaml"
        values = {name: str(value) if isinstance(value, Path) else value for name, value in parameters.items()}
        file.write_text(yaml.safe_dump({"/**": {"ros__parameters": values or {"use_sim_time": False}}}))
        path = Path(get_package_prefix("mer_tracker_ros"), "lib", "mer_tracker_ros", executable)
        return self.run(path, "--ros-args", "--params-file", file, *arguments)

    def collect(self, message_type, topic):
        messages = []
        self.node.create_subscription(message_type, topic, lambda message: messages.append(message), 100)
        return messages

    def collect_tracks(self, topic="/mer_tracker/tracks"):
        ticks = []
        self.node.create_subscription(
            PointTrack3D, topic, lambda data: ticks.append(deserialize(data)[0]), 1000, raw=True
        )
        return ticks

    def call(self, service_type, name, **fields):
        if name not in self._clients:
            self._clients[name] = client = self.node.create_client(service_type, f"/mer_tracker/{name}")
            self.until(client.service_is_ready)
            # A reply is lost until the server has found the client too. An empty request changes nothing, or resets.
            self.until(lambda: client.call(service_type.Request(), timeout_sec=2))
        future = self._clients[name].call_async(service_type.Request(**fields))
        self.until(future.done)
        return future.result()

    def set_parameter(self, name, value):
        parameter = Parameter(name, value=value).to_parameter_msg()
        return self.call(SetParameters, "fusion_3d/set_parameters", parameters=[parameter]).results[0]

    def until(self, condition):
        deadline_s = time.monotonic() + PATIENCE_S
        while not (result := condition()):
            assert time.monotonic() < deadline_s, "it never happened"
            assert not any("Traceback" in process.log for process in self._processes)
            time.sleep(0.05)
        return result

    def close(self):
        """Every process that is still running must end cleanly on Ctrl-C."""
        running = [process for process in self._processes if process.popen.poll() is None]
        for process in running:
            process.press_ctrl_c()
        statuses = [process.interrupt() for process in running]
        self._done.set()
        self._thread.join()
        self.node.destroy_node()
        self._context.shutdown()
        for process in self._processes:
            print(process.log)
        assert statuses == [0] * len(running)
        assert not any("Traceback" in process.log for process in self._processes)
