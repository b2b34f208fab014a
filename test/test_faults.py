"""What goes wrong on real rigs: the tracks stay right, or a message names the cause."""

import resource
import signal
import subprocess
import sys
import time
from dataclasses import replace

import event_data
import numpy as np
import pytest
from small_bags import MS, T0, image, info, packet, two_cameras, write_bag

from mer_tracker_ros import Camera, Config, Events, Frame, InputError, Lens, Query, Rig, open_recording, track
from mer_tracker_ros.io.track_files import read_tracks
from mer_tracker_ros.messages import EventPacket
from mer_tracker_ros.overlap import layout_faults, shared_view
from mer_tracker_ros.sync.event_stream import EventStream
from mer_tracker_ros.sync.measurements import EventStep, FrameStep
from mer_tracker_ros.sync.synchronizer import Synchronizer

IMAGE = np.zeros((24, 32), np.uint8)


def camera(name, **fields):
    return Camera(name, 32, 24, Lens(30, 30, 16, 12), **{"world_from_camera": np.eye(4)} | fields)


RGB, EVENT = camera("rgb", has_frames=True), camera("event", has_events=True)


def frames(times_ms, stamp_error_ms=0):
    return [Frame("rgb", T0 + (ms + stamp_error_ms) * MS, IMAGE, T0 + (ms + 20) * MS) for ms in times_ms]


def packets(times_ms, name="event", sensor_zero_us=0, pulses_ms=()):
    """One event each, and a trigger edge at each of `pulses_ms`, starting with a rising one."""
    for ms in times_ms:
        data = event_data.evt3(np.array([1000 * ms + sensor_zero_us]), 3, 4, 1)
        if ms in pulses_ms:
            data = np.append(data, np.array([0xA001 - pulses_ms.index(ms) % 2], "<u2").view(np.uint8))
        yield EventPacket(name, T0 + ms * MS, "evt3", data, ms, 0, T0 + ms * MS)


def synchronized(cameras, *streams):
    """The synchronizer, and the milliseconds of its frame steps and event steps."""
    synchronizer = Synchronizer(Rig(cameras), Config())
    messages = sorted((message for stream in streams for message in stream), key=lambda message: message.arrival_ns)
    ticks = [tick for message in messages for tick in synchronizer.push(message)] + list(synchronizer.finish())
    steps = [step for tick in ticks for step in tick.steps]
    times = ([(step.t_ns - T0) / MS for step in steps if isinstance(step, kind)] for kind in (FrameStep, EventStep))
    return synchronizer, *times


def test_two_event_cameras_a_whole_wrap_apart_share_one_time():
    """Synchronised clocks wrap 20 ms in. One camera is heard only after that, so its decoder counts no wrap."""
    a, b = EventStream(EVENT), EventStream(EVENT)
    early = [a.push(one).t_ns[0] for one in packets(range(60), sensor_zero_us=2**24 - 20_000)]
    late = [b.push(one).t_ns[0] for one in packets(range(40, 60), sensor_zero_us=2**24 - 20_000)]
    assert early[40:] == late == [T0 + ms * MS for ms in range(40, 60)]
    assert b.clock.offset_ns - a.clock.offset_ns == 1000 << 24


def test_two_seconds_without_events_while_frames_go_on(caplog):
    events = packets([*range(200), *range(2200, 2400)])
    _, frames_ms, events_ms = synchronized((RGB, EVENT), frames(range(0, 2400, 40)), events)
    assert frames_ms == list(range(0, 2400, 40))
    assert not [ms for ms in events_ms if 200 < ms < 2200] and sum(ms > 2200 for ms in events_ms) > 50
    assert "camera event sends nothing for over a second from 0.20 s on" in caplog.text


def test_a_frame_out_of_order_is_never_used_after_a_later_one(caplog):
    sent = frames(range(0, 400, 40))
    sent[3] = replace(sent[3], arrival_ns=sent[5].arrival_ns + 1)
    synchronizer, frames_ms, _ = synchronized((RGB, EVENT), sent, packets(range(400)))
    assert frames_ms == [ms for ms in range(0, 400, 40) if ms != 120]
    assert (synchronizer.vitals[0].frames.out_of_order, caplog.text) == (1, "")


def test_a_camera_on_another_clock_is_named_and_can_be_corrected(caplog):
    streams = frames(range(0, 400, 40), stamp_error_ms=-37_000), list(packets(range(400)))
    synchronized((RGB, EVENT), *streams)
    assert "camera rgb stamps its frames 37.020 s before they arrive" in caplog.text
    caplog.clear()
    _, frames_ms, events_ms = synchronized(
        (replace(RGB, late_ns=-37_000 * MS), replace(EVENT, late_ns=50 * MS)), *streams
    )
    assert (frames_ms, caplog.text) == (list(range(0, 400, 40)), "")
    assert 340 < max(events_ms) < 350


def test_trigger_pulses_time_the_frames():
    pulses_ms = [ms + edge for ms in range(40, 800, 40) for edge in (-4, 4) if ms != 400]
    jitter_ms = np.random.default_rng(0).integers(11, 16, 20).tolist()
    sent = [frames([ms], jitter_ms[ms // 40])[0] for ms in range(80, 800, 40)]
    wired = replace(RGB, exposure_trigger="event")
    _, frames_ms, _ = synchronized((wired, EVENT), sent, packets(range(850), pulses_ms=pulses_ms))
    assert frames_ms[:8] + frames_ms[9:] == [ms for ms in range(80, 800, 40) if ms != 400]
    assert abs(frames_ms[8] - 400) <= 4


def test_missing_pulses_lost_packets_and_dropped_frames_are_named(caplog):
    sent = frames([*range(0, 200, 20), *(ms for ms in range(200, 900, 20) if ms % 80)])
    sent = [frame for n, frame in enumerate(sent) if n < 10 or n % 5]
    synchronized((replace(RGB, exposure_trigger="event"), EVENT), sent, packets(ms for ms in range(900) if ms % 20))
    for fault in ("event has no pulses for it", "camera event loses event packets", "camera rgb drops frames"):
        assert caplog.text.count(fault) == 1


def test_hot_pixels_are_told_from_busy_regions(caplog):
    x, y = np.array([[3, 20, *np.repeat(range(8, 12), 4)], [4, 9, *np.tile(range(8, 12), 4)]])
    events = [Events("event", np.full(18, T0 + ms * MS), x, y, np.ones(18), T0 + ms * MS) for ms in range(0, 600, 2)]
    synchronizer, *_ = synchronized((EVENT,), events)
    hot = synchronizer.vitals[0].hot_pixels().tolist()
    assert [3, 4] in hot and [20, 9] in hot and [9, 9] not in hot
    assert "hot pixels" in caplog.text


def test_events_past_the_rate_limit_are_refused():
    zeros = np.zeros(1 << 20, np.uint16)
    flood = (Events("event", np.full(1 << 20, T0 + ms * MS), zeros, zeros, zeros, T0 + ms * MS) for ms in range(99))
    synchronizer = Synchronizer(Rig((EVENT,)), Config())
    with pytest.raises(InputError, match="over 200,000,000 events per second"):
        for events in flood:
            list(synchronizer.push(events))


def test_a_lens_that_changes_is_followed(tmp_path, caplog):
    records = [record for record in two_cameras() if record[0] != "/a/camera_info"]
    records += [("/a/camera_info", T0 + ms * MS, info("a", fx)) for ms, fx in [(0, 0), (1, 30), (100, 45)]]
    recording = open_recording(write_bag(tmp_path / "bag", records))
    synchronizer = Synchronizer(recording.rig, Config())
    steps = [step for message in recording.messages() for tick in synchronizer.push(message) for step in tick.steps]
    focal = {(step.t_ns - T0) // MS: [view.viewpoint.lens[0] for view in step.views] for step in steps}
    assert (focal[0], focal[60], focal[100], focal[140]) == ([30, 30], [30, 30], [45, 30], [45, 30])
    assert caplog.text.count("/a/camera_info: the calibration changes") == 1


def test_points_that_no_camera_sees_are_named(tmp_path, caplog):
    bag = write_bag(tmp_path / "bag", two_cameras())
    seen, in_millimetres = Query(1, T0, (1.15, 0, 1)), Query(7, T0, (1150, 0, 1000))
    with pytest.raises(InputError, match=r"all queries lie outside every camera's view \(id 7\).*metres in world"):
        track(bag, queries=[in_millimetres])
    assert track(bag, queries=[seen, in_millimetres]).ids.tolist() == [1, 7]
    assert "1 of 2 queries lie outside every camera's view (id 7)" in caplog.text


def test_a_camera_that_looks_away_from_the_others_is_named():
    beside, away = np.eye(4), np.diag([-1.0, 1, -1, 1])
    beside[0, 3], away[2, 3] = 0.1, -0.1
    rig = Rig((RGB, replace(EVENT, world_from_camera=beside), camera("back", has_frames=True, world_from_camera=away)))
    assert shared_view(rig) == {"rgb": 1, "event": 1, "back": 0}
    assert [fault.split(";")[0] for fault in layout_faults(rig)] == ["camera back shares no view with another camera"]


@pytest.fixture(scope="module")
def long_bag(tmp_path_factory):
    texture = np.kron(np.random.default_rng(0).integers(0, 256, (24, 32), np.uint8), np.ones((4, 4), np.uint8))
    stamps = range(T0, T0 + 60_000 * MS, 50 * MS)
    records = [("/a/image_raw", t_ns, image(t_ns, pixels=texture)) for t_ns in stamps]
    return write_bag(tmp_path_factory.mktemp("long") / "bag", records)


def start_command(*arguments, limit=None):
    def restrict():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if limit:
            resource.setrlimit(limit[0], (limit[1], limit[1]))

    command = [sys.executable, "-m", "mer_tracker_ros.cli.main", *map(str, arguments)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=restrict)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL, "full disk"])
def test_a_run_that_is_stopped_harms_no_file_and_keeps_its_tracks(long_bag, tmp_path, ending):
    out, partial = tmp_path / "tracks.mcap", tmp_path / "tracks.partial.mcap"
    out.write_text("an earlier run")
    limit = (resource.RLIMIT_FSIZE, 3_000_000) if ending == "full disk" else None
    with start_command("track", long_bag, "--out", out, "--rate", 1000, limit=limit) as process:
        if not limit:
            while process.poll() is None and not (partial.exists() and partial.stat().st_size > 600_000):
                time.sleep(0.01)
            process.send_signal(ending)
        errors = process.stderr.read()
    assert process.returncode == {signal.SIGINT: 130, signal.SIGKILL: -9, "full disk": 1}[ending], errors
    assert "Traceback" not in errors and out.read_text() == "an earlier run"
    assert len(read_tracks(partial).t_ns) > 30


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")
def test_a_sensor_past_the_size_limit_is_refused_under_a_memory_cap(tmp_path):
    bag = write_bag(tmp_path / "bag", [("/a/events", T0, packet(size=(8000, 8000)))])
    with start_command("track", bag, "--out", tmp_path / "t.mcap", limit=(resource.RLIMIT_DATA, 1 << 30)) as process:
        assert process.stderr.read() == "error: camera a is 8000x8000; an event camera may have 4194304 pixels\n"
