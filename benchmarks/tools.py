"""The speed of everything around the tracker: python benchmarks/tools.py FOLDER [WORD...]

It times each reader, the track files and the commands, on a small and a large input. Words choose rows by name.
The inputs are made in FOLDER the first time, which takes about three minutes and 3 GB. Needs the dev extra.
"""

import shutil
import struct
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from pathlib import Path

import cv2
import h5py
import hdf5plugin
import numpy as np
from rosbags import rosbag1
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from mer_tracker_ros import Depth, Events, Frame, Query, Rig, Tracks, open_recording, read_tracks
from mer_tracker_ros.evaluation.export import export_tracks
from mer_tracker_ros.evaluation.feature_age import read_pixel_tracks
from mer_tracker_ros.io.queries import read_queries, write_queries
from mer_tracker_ros.io.track_files import TrackHeader, open_track_writer, open_tracks
from mer_tracker_ros.sim.bag import ros_messages
from mer_tracker_ros.sim.event_driver import EventDriver
from mer_tracker_ros.sim.simulation import Simulation
from mer_tracker_ros.sim.spec import START_NS, SceneSpec
from mer_tracker_ros.sync.decoding import decoded

sys.path.append(str(Path(__file__).parents[1] / "test"))
import small_bags
from event_data import write_aedat4
from waved_board import write_waved_board


@dataclass(frozen=True)
class Size:
    width: int
    height: int
    frame_cameras: int
    event_cameras: int
    points: int


SIZES = {"small": Size(346, 260, 2, 1, 16), "large": Size(1280, 720, 4, 2, 4096)}
FRAMES, EVENTS, SAMPLES, QUERIES = 90, 8_000_000, 300_000, 100_000
FRAME_READERS = {
    "MCAP, JPEG": "jpeg",
    "sqlite3, raw colour": "colour",
    "ROS 1, raw colour": "colour.bag",
    "MCAP, depth PNG and JPEG": "depth",
    "Video": "video.mp4",
    "PNG folder": "images",
}
EVENT_READERS = {
    "MCAP, EVT3": "evt3",
    "sqlite3, EVT3": "evt3-db3",
    "ROS 1, EVT3": "evt3.bag",
    "ROS 1, EventArray": "arrays.bag",
    "AEDAT4": "events.aedat4",
    "RAW": "events.raw",
    "HDF5": "events.h5",
    "Text": "dataset",
}


def make_inputs(folder, size):
    settings = {"width": size.width, "height": size.height, "rgb_cameras": 0, "event_cameras": 0, "davis_cameras": 1}
    scene = Simulation(
        SceneSpec(seed=902, duration_s=0.1, moving_at_start=True).changed(settings | {"frames.depth": 1})
    )
    messages = list(scene.messages(colour=True, decoded=True))
    frames, depths, events = ([one for one in messages if isinstance(one, kind)] for kind in (Frame, Depth, Events))
    write_frames(folder, scene.rig, frames, depths)
    write_events(folder, replace(scene.rig.cameras[0], has_frames=False), scene.spec, events)
    write_queries(folder / "queries.csv", [Query(n, START_NS + n, (n / 7, n / 9, 0.3)) for n in range(QUERIES)])
    write_tracks(folder / "tracks.mcap", size, 3)
    write_tracks(folder / "pixels.mcap", size, 2)
    export_tracks(open_tracks(folder / "pixels.mcap"), folder / "pixels.txt")
    late_ms = {f"rgb{n}": n for n in range(size.frame_cameras)} | {"event0": 3}
    write_waved_board(folder / "board", late_ms, 3, max(size.width, 480), max(size.height, 360), render_hz=300)


def write_frames(folder, rig, frames, depths):
    times_ns = range(START_NS, START_NS + FRAMES * 33_333_333, 33_333_333)
    frames, depths = (
        [replace(one, t_ns=t_ns, arrival_ns=t_ns) for t_ns, one in zip(times_ns, cycle(images))]
        for images in (frames, depths)
    )
    small_bags.write_bag(folder / "jpeg", ros_messages(rig, frames))
    small_bags.write_bag(folder / "depth", [*ros_messages(rig, frames), *ros_messages(rig, depths)])
    raw = [("/a/image_raw", one.t_ns, small_bags.image(one.t_ns, "a", one.image, "bgr8")) for one in frames]
    for storage in ("sqlite3", "ros1"):
        small_bags.write_bag(folder / "colour", raw, storage)
    video = cv2.VideoWriter(folder / "video.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 30, frames[0].image.shape[1::-1])
    (folder / "images").mkdir()
    for number, frame in enumerate(frames):
        video.write(frame.image)
        cv2.imwrite(folder / f"images/{number}.png", frame.image)
    video.release()
    np.savetxt(folder / "images/timestamps.txt", times_ns, "%d")


def write_events(folder, camera, spec, batches):
    """The scene's milliseconds, over and over."""
    looped, count = [], 0
    for step, batch in enumerate(cycle(batches[1:]), 1):
        shift_ns = START_NS + step * 1_000_000 - batch.arrival_ns
        looped.append(replace(batch, t_ns=batch.t_ns + shift_ns, arrival_ns=batch.arrival_ns + shift_ns))
        if (count := count + len(batch.t_ns)) > EVENTS:
            break
    packets = list(EventDriver(camera, spec.events, np.random.default_rng(0), START_NS).packets(looped))
    records = list(ros_messages(Rig((camera,)), packets))
    for name, storage in [("evt3", "mcap"), ("evt3-db3", "sqlite3"), ("evt3", "ros1")]:
        small_bags.write_bag(folder / name, records, storage)
    header = f"% evt 3.0\n% geometry {camera.width}x{camera.height}\n% end\n"
    (folder / "events.raw").write_bytes(header.encode() + b"".join(packet.data.tobytes() for packet in packets))
    t_ns, x, y, p = (np.concatenate([getattr(b, name) for b in looped]) for name in ("t_ns", "x", "y", "polarity"))
    with h5py.File(folder / "events.h5", "w") as file:
        for name, column in zip("txyp", [((t_ns - START_NS) // 1000).astype(np.uint32), x, y, p], strict=True):
            file.create_dataset(f"events/{name}", data=column, chunks=(1 << 16,), **hdf5plugin.Blosc(cname="zstd"))
    events = np.array([t_ns, x, y, p])
    write_aedat4(folder / "events.aedat4", events, (camera.width, camera.height))
    write_event_arrays(folder / "arrays.bag", camera, np.array_split(events, len(looped) // 33, axis=1))
    (folder / "dataset").mkdir()
    cv2.imwrite(folder / "dataset/0.png", np.zeros((camera.height, camera.width), np.uint8))
    (folder / "dataset/images.txt").write_text("0.0 0.png\n")
    rows = np.column_stack([(t_ns - START_NS) / 1e9, x, y, p])[: EVENTS // 4]
    np.savetxt(folder / "dataset/events.txt", rows, "%.9f %d %d %d")


def write_event_arrays(path, camera, batches):
    store, array = get_typestore(Stores.ROS1_NOETIC), "dvs_msgs/msg/EventArray"
    store.register(get_types_from_msg("uint16 x\nuint16 y\ntime ts\nbool polarity", "dvs_msgs/msg/Event"))
    store.register(get_types_from_msg("Header header\nuint32 height\nuint32 width\nEvent[] events", array))
    with rosbag1.Writer(path) as writer:
        connection = writer.add_connection("/dvs/events", array, typestore=store)
        for seq, (t_ns, x, y, p) in enumerate(batches):
            events = np.rec.fromarrays([x, y, *divmod(t_ns, 10**9), p], formats="<u2,<u2,<u4,<u4,u1")
            head = struct.pack("<7I", seq, 0, 0, 0, camera.height, camera.width, len(events))
            writer.write(connection, int(t_ns[-1]), head + events.tobytes())


def write_tracks(path, size, dimensions):
    random, count = np.random.default_rng(0), size.points
    vectors, cov = (random.random((count, *[dimensions] * rank), np.float32) for rank in (1, 2))
    tick = Tracks(
        0, np.arange(count), vectors, vectors, 1e-5 * cov, vectors[:, 0] > 0.2, np.ones(count, "u1"), cov[:, 0, 0]
    )
    with open_track_writer(path, TrackHeader("world", dimensions)) as writer:
        for number in range(SAMPLES // count):
            writer.write(replace(tick, t_ns=START_NS + number * 6_666_667))


def count_read(path, kind):
    recording = open_recording(path)
    messages = decoded(recording.messages(), recording.rig.cameras)
    return sum(len(one.t_ns) if kind is Events else 1 for one in messages if isinstance(one, kind))


def functions(folder, size):
    """Name, unit, that unit's count in one, and a call that returns its count or else handles SAMPLES."""
    for name, path in FRAME_READERS.items():
        yield f"Read {name}", "frames/s", 1, partial(count_read, folder / path, Frame)
    for name, path in EVENT_READERS.items():
        yield f"Read {name}", "million events/s", 1e6, partial(count_read, folder / path, Events)
    yield "Read queries", "thousand rows/s", 1e3, lambda: len(read_queries(folder / "queries.csv"))
    stream, out = open_tracks(folder / "tracks.mcap"), folder / "out"
    for name, call in {
        "Write tracks, .mcap": lambda: write_tracks(out / "tracks.mcap", size, 3),
        "Write tracks, .npz": lambda: write_tracks(out / "tracks.npz", size, 3),
        "Read tracks, .mcap": lambda: read_tracks(folder / "tracks.mcap"),
        "Read tracks, .txt": lambda: read_pixel_tracks(folder / "pixels.txt"),
        "Export .csv": lambda: export_tracks(stream, out / "tracks.csv"),
        "Export .ply": lambda: export_tracks(stream, out / "tracks.ply"),
        "Export .txt": lambda: export_tracks(open_tracks(folder / "pixels.mcap"), out / "tracks.txt"),
    }.items():
        yield name, "million samples/s", 1e6, lambda call=call: (call(), SAMPLES)[1]


def commands(size):
    """Name and arguments, in the inputs' folder. The scene that `simulate` makes first serves the others."""
    scene = f"--seed 902 --duration 0.5 --set width={size.width} --set height={size.height} --set still_points=0"
    scene += f" --set rgb_cameras={size.frame_cameras} --set event_cameras={size.event_cameras}"
    scene += f" --set moving_points={size.points}"
    yield "", f"simulate scene {scene}"
    yield "", "track scene/bag --queries scene/queries.csv --out scene.mcap"
    yield "`--help`", "--help"
    yield "`track`, first 20 ms", "track scene/bag --duration 0.02 --out out/tracks.mcap"
    yield "`check`", "check scene/bag"
    yield "`render`", "render scene/bag scene.mcap --out out/tracks.mp4"
    yield "`eval` of a track file", "eval scene scene.mcap --out out/evaluation"
    yield "`eval` of four runs", "eval scene --out out/evaluation"
    yield "`calibrate`", "calibrate board --square-mm 70 --out out/rig.yaml"
    yield "`simulate`", f"simulate out/scene {scene}"


def run_command(folder, arguments):
    command = [sys.executable, "-m", "mer_tracker_ros.cli.main", *arguments.split()]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"mer-tracker {arguments}\n{done.stderr}")


def best_seconds(folder, call, least_calls):
    """The least of up to five calls in about two seconds, and what it returns."""
    seconds = []
    while len(seconds) < least_calls or (len(seconds) < 5 and sum(seconds) < 2):
        shutil.rmtree(folder / "out", ignore_errors=True)
        began = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - began)
    return min(seconds), result


def main(root, words):
    rows = {}
    for label, size in SIZES.items():
        folder = root / label
        if not folder.exists():
            draft = folder.with_suffix(".partial")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            make_inputs(draft, size)
            draft.rename(folder)
        if not (folder / "scene.mcap").exists():
            for arguments in (arguments for name, arguments in commands(size) if not name):
                run_command(folder, arguments)
        tasks = [(name, "s", None, partial(run_command, folder, arguments)) for name, arguments in commands(size)]
        for name, unit, per_unit, call in [*functions(folder, size), *tasks]:
            if name and (not words or any(word in name for word in words)):
                seconds, count = best_seconds(folder, call, 2 if label == "small" else 1)  # the first may compile
                figure = count / per_unit / seconds if per_unit else seconds
                rows.setdefault((name, unit), []).append(f"{float(f'{figure:.2g}'):,g}")
    print("| Task | Unit | Small | Large |\n|---|---|---|---|")
    for name_and_unit, figures in rows.items():
        print(f"| {' | '.join([*name_and_unit, *figures])} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2:])
