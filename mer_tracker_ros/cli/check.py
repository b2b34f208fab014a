"""mer-tracker check"""

import math
import statistics
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mer_tracker_ros.cli.columns import table_text
from mer_tracker_ros.cli.options import QueriesOption, RecordingOptions, with_shared_options
from mer_tracker_ros.cli.summary import length_s
from mer_tracker_ros.config import Config
from mer_tracker_ros.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Iterator

    from mer_tracker_ros.io.recording import Inventory, Recording
    from mer_tracker_ros.messages import Message
    from mer_tracker_ros.rig import Rig
    from mer_tracker_ros.sync.synchronizer import Synchronizer
    from mer_tracker_ros.sync.vitals import StreamVitals
    from mer_tracker_ros.tracking.self_calibration.corrections import CameraError

_USUAL_DURATION_S = 10.0
_MIN_S_FOR_DRIFT = 5.0


@with_shared_options
def check(
    source: RecordingOptions,
    queries: QueriesOption = None,
    write_rig: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write what was found as a new rig file.")
    ] = None,
) -> None:
    """Report on a recording's cameras, clocks and calibration, from its first 10 s unless told otherwise."""
    from mer_tracker_ros.api import TrackingRun
    from mer_tracker_ros.io.rigs.rig_writer import check_new_rig_path
    from mer_tracker_ros.tracker import Tracker

    if write_rig:
        check_new_rig_path(write_rig)
    inventory = replace(source, duration=_USUAL_DURATION_S if source.duration is None else source.duration).inventory()
    errors, obstacle = [], None
    try:
        recording = inventory.placed(source.frame)
    except InputError as error:
        obstacle = error
        if not (readable := [camera for camera in inventory.cameras if not camera.why_unusable]):
            raise
        recording = replace(inventory, cameras=readable).unplaced()
    if obstacle or recording.rig.dimensions == 2:
        synchronizer = _listened_to(recording)
    else:
        tracker = TrackingRun(recording, queries, Config()).tracker
        assert isinstance(tracker, Tracker)
        for _ in tracker.run(_one_by_one(recording, tracker.synchronizer)):
            pass
        synchronizer, errors = tracker.synchronizer, tracker.calibration_errors()
    print(f"{length_s(recording):.2f} s of {recording.path}\n")
    print(table_text(_stream_rows(recording.rig, synchronizer)), end="\n\n")
    if clocks := _clock_rows(recording.rig, synchronizer):
        print(table_text(clocks), end="\n\n")
    print(table_text(_calibration_rows(recording.rig, errors, is_placed=obstacle is None)))
    if unchecked := [error.camera for error in errors if not error.was_checked]:
        print(f"Too little motion was seen at the same moments to check {', '.join(unchecked)} against the others.")
    if write_rig:
        _write_starter(write_rig, inventory, errors)
        print(f"Wrote {write_rig}")
    if obstacle:
        raise obstacle
    if left_out := [error.camera for error in errors if error.is_left_out]:
        raise InputError(f"calibrate {', '.join(left_out)} again, or choose other cameras")


def _listened_to(recording: "Recording") -> "Synchronizer":
    """Streams and clocks can be checked whatever the calibration is."""
    import numpy as np

    from mer_tracker_ros.geometry.lens import Lens
    from mer_tracker_ros.sync.synchronizer import Synchronizer

    cameras = (replace(c, lens=Lens(1, 1, 0, 0), world_from_camera=np.eye(4)) for c in recording.rig.cameras)
    synchronizer = Synchronizer(replace(recording.rig, cameras=tuple(cameras)), Config())
    for message in _one_by_one(recording, synchronizer):
        list(synchronizer.push(message))
    return synchronizer


def _one_by_one(recording: "Recording", synchronizer: "Synchronizer") -> "Iterator[Message]":
    """Packets are otherwise decoded and timed in groups, which would show as gaps."""
    for message in recording.messages():
        yield message
        synchronizer.decode_held()


def _stream_rows(rig: "Rig", synchronizer: "Synchronizer") -> list[list[str]]:
    def figures(stream: "StreamVitals") -> list[str]:
        if not stream.length_s:
            return [str(stream.count), *"-----"]
        times_ms = stream.longest_gap_ns / 1e6, statistics.median(stream.delays_ns) / 1e6
        rate, lost = f"{(stream.count - 1) / stream.length_s:.1f}", (stream.lost, stream.out_of_order)
        return [str(stream.count), rate, *map(str, lost), *(f"{ms:.1f}" for ms in times_ms)]

    rows = [["Camera", "Size", "Stream", "Messages", "Hz", "Lost", "Out of order", "Longest gap ms", "Delay ms"]]
    for camera, vitals in zip(rig.cameras, synchronizer.vitals, strict=True):
        name = [camera.name, f"{camera.width}x{camera.height}"]
        if camera.has_frames:
            rows.append([*name, "frames + depth" if camera.has_depth else "frames", *figures(vitals.frames)])
        if camera.has_events:
            rows.append([*name, "events", *figures(vitals.packets)])
    return rows


def _clock_rows(rig: "Rig", synchronizer: "Synchronizer") -> list[list[str]]:
    rows = []
    for camera, vitals in zip(rig.cameras, synchronizer.vitals, strict=True):
        if stream := synchronizer.event_stream(camera.name):
            heard_s, clock = vitals.packets.length_s, stream.clock
            drift = f"{clock.drift * 1e6:+.1f}" if heard_s >= _MIN_S_FOR_DRIFT else "-"
            rate = f"{vitals.events / heard_s:,.0f}" if heard_s else "-"
            counts = len(vitals.hot_pixels()), stream.trigger_edges
            rows.append(
                [camera.name, rate, *map(str, counts), f"{clock.offset_ns / 1e9:.6f}", drift, str(clock.resets)]
            )
    head = ["Camera", "Events/s", "Hot pixels", "Trigger edges", "Clock offset s", "Drift ppm", "Clock jumps"]
    return rows and [head, *rows]


def _calibration_rows(rig: "Rig", errors: "list[CameraError]", is_placed: bool) -> list[list[str]]:
    from mer_tracker_ros.overlap import shared_view

    shared, found = shared_view(rig), {error.camera: error for error in errors}
    rows = [["Camera", "Lens", "Pose", "Shared view", "Patches that agree", "Against the others"]]
    for camera in rig.cameras:
        lens = f"{camera.lens.model}, f = {camera.lens.fx:.1f}" if camera.lens else "none"
        pose = f"{'moving' if camera.world_from_camera is None else 'fixed'} in {rig.frame}"
        error = found.get(camera.name)
        shares = shared.get(camera.name, math.nan), error.agreement if error else math.nan
        verdict = str(error or "") or ("no fault found" if error and error.was_checked else "-")
        cells = ("-" if math.isnan(share) else f"{share:.0%}" for share in shares)
        rows.append([camera.name, lens, pose if is_placed and rig.dimensions == 3 else "-", *cells, verdict])
    return rows


def _write_starter(path: Path, inventory: "Inventory", errors: "list[CameraError]") -> None:
    """With the topics that were found and the time offsets that tracking revealed. The rest is for the user."""
    from mer_tracker_ros.io.rigs.rig_writer import write_new_rig_file

    late_ms = {error.camera: error.late_ms for error in errors}
    entries: dict[str, dict[str, Any]] = {}
    notes = [
        "What a camera does not list here comes from the recording. `mer-tracker calibrate` finds lenses and poses."
    ]
    for camera in inventory.cameras:
        keys = [key for key, has in [("frames_topic", camera.has_frames), ("events_topic", camera.has_events)] if has]
        entry = entries[camera.name] = dict(zip(keys, camera.topics, strict=False))
        if not camera.why_unusable:
            entry["size"] = [camera.width, camera.height]
        if late_ms.get(camera.name):
            entry["late_ms"] = round(camera.late_ns / 1e6 + late_ms[camera.name], 1)
    if lacking := [camera.name for camera in inventory.cameras if not camera.lens]:
        notes += [
            f"For 3D tracking, {', '.join(lacking)} still need lines such as:",
            "    lens: {fx: 1000, fy: 1000, cx: 640, cy: 360, distortion: [0, 0, 0, 0, 0]}",
            "    pose: {parent: world, translation: [0, 0, 0], quaternion_xyzw: [0, 0, 0, 1]}",
        ]
    write_new_rig_file(path, inventory.settings, entries, notes)
