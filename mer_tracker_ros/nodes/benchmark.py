"""Measures the one-process tracker from outside: a bag goes out at real speed, and the tracks are timed coming back."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from ament_index_python import get_package_prefix

from mer_tracker_ros.config import Config
from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.bags.ros_messages import stamp_ns
from mer_tracker_ros.io.bags.ros_types import COMPRESSED_IMAGE, EVENT_PACKET, IMAGE
from mer_tracker_ros.io.recording import open_recording
from mer_tracker_ros.io.rigs.rig_file import write_rig_file
from mer_tracker_ros.io.tracks.track_message import deserialize
from mer_tracker_ros.live.pace import Timed
from mer_tracker_ros.live.settings import BenchmarkSettings, InputSettings
from mer_tracker_ros.messages import NS_PER_S
from mer_tracker_ros.msg import PointTrack3D
from mer_tracker_ros.nodes.player import Player, bag_records, bag_types, serialized
from mer_tracker_ros.nodes.process import declare, declare_config, new_node, sleep, spinning, with_info
from mer_tracker_ros.sync.measurements import SLICES_PER_S

_PAUSE_S = 0.3
_FRAME_SLACK_NS = 500_000


def benchmark() -> None:
    node = new_node("benchmark")
    settings, config = declare(node, BenchmarkSettings), declare_config(node)
    player, records = Player(node, bag_types(Path(settings.bag))), list(bag_records(Path(settings.bag)))
    data = list(serialized(records))
    published: list[tuple[bytes, int]] = []

    def on_tracks(message: bytes, info: dict[str, int]) -> None:
        published.append((message, info["source_timestamp"]))

    node.create_subscription(PointTrack3D, "tracks", with_info(on_tracks), 1000, raw=True)
    executable = Path(get_package_prefix("mer_tracker_ros"), "lib", "mer_tracker_ros", "tracker")
    folder = tempfile.TemporaryDirectory()
    rig_file = Path(folder.name, "rig.yaml")  # so that no tf2_ros is needed
    rig = open_recording(settings.bag, rig_file=declare(node, InputSettings).rig or None).rig
    write_rig_file(rig_file, rig)
    # A hurried tick uses no frames. One that waits for them is charged for the wait.
    may_hurry = rig.dimensions == 3 and any(camera.has_events for camera in rig.cameras)
    awaited = {EVENT_PACKET} if may_hurry else {EVENT_PACKET, IMAGE, COMPRESSED_IMAGE}
    own_rig = [] if node.get_parameter("rig").value else ["--ros-args", "-p", f"rig:={rig_file}"]
    tracker = subprocess.Popen([executable, *sys.argv[1:], *own_rig])  # with the same parameters
    rows, expected, busy_s = [], 0, np.zeros(4)
    try:
        with spinning(node):
            player.wait_for_tracker(lambda: tracker.poll() is None)
            for number in range(settings.passes + 1):  # the first finds the rig, and is not counted
                published.clear()
                before, shift_ns = _cpu_s(tracker.pid), time.time_ns() + NS_PER_S // 20 - records[0][1]
                sent_ns = player.play([(topic, t_ns + shift_ns, one) for topic, t_ns, one in data], on_time=True)
                busy_s += (_cpu_s(tracker.pid) - before) * bool(number)
                count = -1
                while count != len(published):  # a tick that came in the next pass would be timed against that
                    count = len(published)
                    sleep(_PAUSE_S)
                ticks = [(deserialize(message)[0], at_ns) for message, at_ns in list(published)]
                times_ns = [(tracks.t_ns, at_ns) for tracks, at_ns in ticks if len(tracks.ids)]
                if number and times_ns:
                    expected += round(
                        (records[-1][1] - times_ns[0][0]) / NS_PER_S * config.rate
                        - config.latency_ms / 1000 * config.rate
                    )
                    last_inputs_ns = _last_inputs_ns(
                        records, np.array(sent_ns), [t_ns for t_ns, _ in times_ns], config, awaited
                    )
                    rows += [
                        (at - last, at - t_ns - shift_ns)
                        for (t_ns, at), last in zip(times_ns, last_inputs_ns, strict=True)
                    ]
    finally:
        tracker.terminate()
        tracker.wait()
        folder.cleanup()
    if not rows:
        raise InputError("no tracks came back; the tracker's log says why")
    _print(np.array(rows) / 1e6, config.rate * min(len(rows) / expected, 1), busy_s)


def _last_inputs_ns(
    records: list[Timed], sent_ns: np.ndarray, ticks_ns: list[int], config: Config, awaited: set[str]
) -> list[int]:
    """When the last message that each tick uses was sent: the packets that close its slice, and any frames."""
    by_topic: dict[tuple[str, bool], list[Any]] = {}
    for n, (topic, record_ns, message) in enumerate(records):
        if message.__msgtype__ in awaited:
            by_topic.setdefault((topic, message.__msgtype__ == EVENT_PACKET), []).append(
                (stamp_ns(message), record_ns, sent_ns[n])
            )
    ticks, last_ns = np.array(ticks_ns), np.zeros(len(ticks_ns), np.int64)
    for (_, is_events), rows in by_topic.items():
        stamps, arrivals, sent = np.array(rows, np.int64).T
        needed = np.searchsorted(stamps, ticks + (NS_PER_S // SLICES_PER_S if is_events else _FRAME_SLACK_NS)) - (
            not is_events
        )
        in_time = np.searchsorted(arrivals, ticks + round(config.latency_ms * 1e6), "right") - 1
        last_ns = np.maximum(last_ns, sent[np.minimum(needed, in_time).clip(0)])
    return last_ns.tolist()


def _cpu_s(tracker_pid: int) -> np.ndarray:
    """Wall time, then the CPU time of the tracker, of this process and of the whole machine."""
    tracker = Path(f"/proc/{tracker_pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    user, nice, system, _, _, interrupts, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
    tracker_s, machine_s = np.array([sum(map(int, tracker)), user + nice + system + interrupts + soft]) / os.sysconf(
        "SC_CLK_TCK"
    )
    return np.array([time.monotonic(), tracker_s, time.process_time(), machine_s])


def _print(latencies_ms: np.ndarray, rate: float, busy_s: np.ndarray) -> None:
    tracker, player, machine = busy_s[1:] / busy_s[0]
    print(f"Ticks with tracks  {len(latencies_ms)}, at {rate:.1f} Hz")
    for name, column in zip(("From last packet", "From tick's time"), latencies_ms.T, strict=True):
        median, p90, p99 = np.percentile(column, [50, 90, 99])
        print(f"{name}   median {median:.1f} ms, p90 {p90:.1f} ms, p99 {p99:.1f} ms, worst {column.max():.1f} ms")
    others = max(machine - tracker - player, 0)
    print(f"Busy cores, of {os.cpu_count()}   tracker {tracker:.2f}, player {player:.2f}, all else {others:.2f}")
