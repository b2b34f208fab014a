"""Measures the one-process tracker from outside: a bag goes out at real speed, and the tracks are timed coming back."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from ament_index_python import get_package_prefix
from rclpy.node import Node

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.evaluation.truth import Truth
from mer_tracker_ros.io.queries import read_queries
from mer_tracker_ros.io.recording import open_recording
from mer_tracker_ros.io.rigs.rig_file import write_rig_file
from mer_tracker_ros.io.tracks.track_message import deserialize
from mer_tracker_ros.live.passes import Pass
from mer_tracker_ros.live.settings import BenchmarkSettings, InputSettings, PointSettings
from mer_tracker_ros.messages import NS_PER_S
from mer_tracker_ros.msg import PointTrack3D
from mer_tracker_ros.nodes.player import Player, bag_records, bag_types, serialized
from mer_tracker_ros.nodes.process import declare, declare_config, new_node, sleep, spinning, with_info
from mer_tracker_ros.rig import Rig

_PAUSE_S = 0.3


def benchmark() -> None:
    node = new_node("benchmark")
    settings, config = declare(node, BenchmarkSettings), declare_config(node)
    bag, rig_file = settings.bag_path, declare(node, InputSettings).rig or None
    player, rig = Player(node, bag_types(bag)), open_recording(bag, rig_file=rig_file).rig
    query_ids = [query.id for query in read_queries(table)] if (table := declare(node, PointSettings).queries) else []
    if settings.truth and not (query_ids and rig.dimensions == 3):
        raise InputError("the benchmark scores only 3D tracks of given queries; replay scores the others")
    truth = Truth.read(settings.truth) if settings.truth else None
    with _tracker(None if rig_file else rig) as tracker:
        passes, busy_s = _play(node, player, bag, settings.passes, tracker)
    if not passes:
        raise InputError("no tracks came back; the tracker's log says why")
    latencies_ms = np.concatenate([one.latencies_ns(rig, config) for one in passes]) / 1e6
    rate = config.rate * len(latencies_ms) / sum(one.ticks_due(config) for one in passes)
    print(f"Ticks with tracks  {len(latencies_ms)}, at {rate:.1f} Hz")
    for name, column in zip(("From last packet", "From tick's time"), latencies_ms.T, strict=True):
        median, p90, p99 = np.percentile(column, [50, 90, 99])
        print(f"{name}   median {median:.1f} ms, p90 {p90:.1f} ms, p99 {p99:.1f} ms, worst {column.max():.1f} ms")
    if truth:
        scores = [one.aj(truth, query_ids) for one in passes]
        print(f"AJ of the passes   mean {np.mean(scores):.1f}, worst {min(scores):.1f}, best {max(scores):.1f}")
    tracking, playing, machine = busy_s[1:] / busy_s[0]
    others = max(machine - tracking - playing, 0)
    print(f"Busy cores, of {os.cpu_count()}   tracker {tracking:.2f}, player {playing:.2f}, all else {others:.2f}")


@contextmanager
def _tracker(rig: Rig | None) -> Iterator[subprocess.Popen]:
    """With this process's parameters, and `rig` as a rig file so that no tf2_ros is needed."""
    command = [Path(get_package_prefix("mer_tracker_ros"), "lib", "mer_tracker_ros", "tracker"), *sys.argv[1:]]
    with tempfile.TemporaryDirectory() as folder:
        if rig:
            write_rig_file(rig_file := Path(folder, "rig.yaml"), rig)
            command += ["--ros-args", "-p", f"rig:={rig_file}"]
        with subprocess.Popen(list(map(str, command))) as tracker:
            try:
                yield tracker
            finally:
                tracker.terminate()


def _play(
    node: Node, player: Player, bag: Path, count: int, tracker: subprocess.Popen
) -> tuple[list[Pass], np.ndarray]:
    """The passes that gave tracks, and `_cpu_s` summed over all."""
    records, passes, busy_s = list(bag_records(bag)), [], np.zeros(4)
    data = list(serialized(records))
    published: list[tuple[bytes, int]] = []

    def on_tracks(message: bytes, info: dict[str, int]) -> None:
        published.append((message, info["source_timestamp"]))

    node.create_subscription(PointTrack3D, "tracks", with_info(on_tracks), 1000, raw=True)
    with spinning(node):
        player.wait_for_tracker(lambda: tracker.poll() is None)
        for number in range(count + 1):  # the first finds the rig, and is not counted
            published.clear()
            before_s, shift_ns = _cpu_s(tracker.pid), time.time_ns() + NS_PER_S // 20 - records[0][1]
            sent_ns = player.play([(topic, t_ns + shift_ns, one) for topic, t_ns, one in data], on_time=True)
            busy_s += (_cpu_s(tracker.pid) - before_s) * bool(number)
            heard = -1
            while heard != len(published):  # a tick that came in the next pass would be timed against that
                heard = len(published)
                sleep(_PAUSE_S)
            timed = [(deserialize(message)[0], at_ns) for message, at_ns in published[:heard]]
            if number and (timed := [(tick, at_ns) for tick, at_ns in timed if len(tick.ids)]):
                ticks, published_ns = zip(*timed, strict=True)
                passes.append(Pass(records, np.array(sent_ns) - shift_ns, ticks, np.array(published_ns) - shift_ns))
    return passes, busy_s


def _cpu_s(tracker_pid: int) -> np.ndarray:
    """Wall time, then the CPU time of the tracker, of this process and of the whole machine."""
    tracker = Path(f"/proc/{tracker_pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    user, nice, system, _, _, interrupts, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
    jiffies = np.array([sum(map(int, tracker)), user + nice + system + interrupts + soft])
    tracker_s, machine_s = jiffies / os.sysconf("SC_CLK_TCK")
    return np.array([time.monotonic(), tracker_s, time.process_time(), machine_s])
