"""The replay node: it plays a bag to the tracker, records the tracks that come back and scores them."""

import logging
import queue
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from pathlib import Path

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.evaluation.metrics import score_2d, score_3d
from mer_tracker_ros.evaluation.seeded import score_seeded
from mer_tracker_ros.evaluation.truth import Truth
from mer_tracker_ros.io.bags.bag_files import bag_parts
from mer_tracker_ros.io.recording import open_recording
from mer_tracker_ros.io.track_files import TrackHeader, open_track_writer, read_tracks
from mer_tracker_ros.io.tracks.track_message import deserialize
from mer_tracker_ros.live.pace import Pace
from mer_tracker_ros.live.settings import InputSettings, PointSettings, ReplaySettings
from mer_tracker_ros.messages import Tracks
from mer_tracker_ros.msg import PointTrack3D
from mer_tracker_ros.nodes.player import Player, bag_calibration, bag_records, bag_types, serialized
from mer_tracker_ros.nodes.process import check_stopping, declare, declare_config, new_node, sleep, spinning, stopping

_log = logging.getLogger(__name__)

# After the bag's end, how long the tracker may be silent before it counts as done, or as never having started.
_QUIET_S, _FIRST_TICK_S = 2.0, 10.0


def replay() -> None:
    node = new_node("replay")
    settings, config = declare(node, ReplaySettings), declare_config(node)
    inputs, has_queries = declare(node, InputSettings), bool(declare(node, PointSettings).queries)
    bag, out = settings.bag_path, Path(settings.out)
    types = bag_types(bag)
    player, truth = Player(node, types), Truth.read(settings.truth) if settings.truth else None
    if out.exists() and any(map(out.samefile, bag_parts(bag))):
        raise InputError(f"{out} is the recording itself; choose another output")
    if out.suffix.lower() not in (".mcap", ".npz"):
        raise InputError(f"{out}: a track file's name must end in .mcap or .npz")
    received: queue.SimpleQueue[tuple[Tracks, str]] = queue.SimpleQueue()
    pace = Pace(config, types, sleep)

    def on_tracks(data: bytes) -> None:
        tracks, frame = deserialize(data)
        pace.tick_ns = tracks.t_ns
        if not settings.loop:
            received.put((tracks, frame))

    node.create_subscription(PointTrack3D, "tracks", on_tracks, 1000, raw=True)

    def play() -> None:
        player.wait_for_tracker()
        _log.info("playing %s", bag)
        player.play(serialized(bag_calibration(bag)))
        while True:
            player.play(serialized(pace.of(bag_records(bag))), settings.speed)
            if not settings.loop:
                return

    with spinning(node), ThreadPoolExecutor(1) as pool:
        try:
            ticks = _until_quiet(received, pool.submit(play))
            if (first := next(ticks, None)) is None:
                raise InputError("no tracks came back; the tracker's log says why")
            header = TrackHeader(first[1], first[0].position.shape[1], (), config.model_dump())
            with open_track_writer(out, header) as writer:
                for tracks, frame in chain([first], ticks):
                    if frame != header.frame:
                        raise InputError(f"the tracks changed their frame from {header.frame} to {frame}")
                    writer.write(tracks)
        finally:
            stopping.set()
    _log.info("wrote %d ticks to %s", writer.ticks, writer.path)
    if truth:
        recorded = read_tracks(writer.path, end_ns=int(truth.t_ns[-1]) + 10**6)
        if not has_queries:
            scores = score_seeded(truth, recorded)
        elif header.dimensions == 3:
            scores = score_3d(truth, recorded)
        else:
            [camera] = open_recording(bag, rig_file=inputs.rig or None, cameras=[header.frame]).rig.cameras
            scores = score_2d(truth.in_camera(camera.name), recorded, camera.width, camera.height)
        _log.info("scores: %s", ", ".join(f"{name} {value:.1f}" for name, value in scores.items()))


def _until_quiet(
    received: "queue.SimpleQueue[tuple[Tracks, str]]", playing: "Future[None]"
) -> Iterator[tuple[Tracks, str]]:
    patience_s, quiet_s = _FIRST_TICK_S, 0.0
    while True:
        check_stopping()
        is_over = playing.done()
        if is_over:
            playing.result()
        try:
            yield received.get(timeout=0.1)
            patience_s, quiet_s = _QUIET_S, 0.0
        except queue.Empty:
            if is_over and (quiet_s := quiet_s + 0.1) > patience_s:
                return
