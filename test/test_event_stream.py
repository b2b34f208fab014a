import json
from dataclasses import replace

import event_data
import numpy as np
import pytest

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.messages import EventPacket
from mer_tracker_ros.rig import Camera
from mer_tracker_ros.sync.event_stream import EventStream

CAMERA = Camera("cam", 640, 480, has_events=True)
EPOCH_NS = 1_700_000_000 * 10**9
MS = 1_000_000


def packets(starts_s, *, drift=0.0, sensor_zero_s=-3.0, encoding="evt3", seq=0, seed=0):
    """(packet, true times) for 4 ms packets that come 0.1 ms late or more."""
    rng = np.random.default_rng(seed)
    for n, start_s in enumerate(starts_s):
        true_s = start_s + np.array([0, 0.001, 0.004])
        sensor_us = np.round(1e6 * (true_s - sensor_zero_s) * (1 - drift)).astype(np.int64)
        true_ns = EPOCH_NS + np.round(1e9 * true_s).astype(np.int64)
        stamp_ns = int(true_ns[-1]) + 100_000 + int(rng.exponential(300_000))
        data = getattr(event_data, encoding)(sensor_us, 1, 2, 1)
        time_base_ns = EPOCH_NS if encoding == "libcaer" else 0
        yield EventPacket("cam", stamp_ns, encoding, data, seq + n, time_base_ns, stamp_ns), true_ns


def errors_ms(stream, pairs):
    times, truths = zip(*((stream.push(packet).t_ns, true_ns) for packet, true_ns in pairs), strict=True)
    assert (np.diff(np.concatenate(times)) >= 0).all()
    return np.abs(np.array(times) - truths).max(1) / MS


@pytest.mark.parametrize("drift", [50e-6, -50e-6])
def test_forty_minutes_of_drift(drift):
    stream = EventStream(CAMERA)
    errors = errors_ms(stream, packets(np.arange(0, 2400, 0.1), drift=drift))
    assert errors[10:].max() < 0.4 and errors[300:].max() < 0.15
    assert stream.clock.drift == pytest.approx(drift, abs=1e-6)


@pytest.mark.parametrize("gap_s", [0.068, 2, 9, 16.777, 40, 600])
def test_a_gap_around_the_wrap(gap_s):
    stream = EventStream(CAMERA)
    errors_ms(stream, packets(np.arange(0, 13.75, 0.05)))
    assert errors_ms(stream, packets(13.75 + gap_s + np.arange(0, 1, 0.05), seq=275 + 17)).max() < 0.3
    assert (stream.lost_packets, stream.clock.resets) == (17, 0)


@pytest.mark.parametrize("seq", [0, 100])
@pytest.mark.parametrize("encoding", ["evt3", "libcaer"])
def test_the_sensor_clock_is_reset(encoding, seq):
    stream = EventStream(CAMERA)
    errors_ms(stream, packets(np.arange(0, 1, 0.01), encoding=encoding))
    errors = errors_ms(stream, packets(np.arange(1, 2, 0.01), sensor_zero_s=0.99, encoding=encoding, seq=seq))
    assert errors.max() < 1 and stream.clock.resets == 1


def test_a_stalled_host_does_not_move_events():
    resume_ns = EPOCH_NS + 6000 * MS
    stalled = [
        (replace(packet, stamp_ns=resume_ns + packet.seq, arrival_ns=resume_ns + packet.seq), true_ns)
        if resume_ns - 1000 * MS < packet.stamp_ns < resume_ns
        else (packet, true_ns)
        for packet, true_ns in packets(np.arange(0, 8, 0.01))
    ]
    assert errors_ms(EventStream(CAMERA), stalled)[20:].max() < 0.2


@pytest.mark.parametrize("step_ms", [-5000, -20, 5000])
def test_the_host_clock_is_set(step_ms):
    stream, step_s = EventStream(CAMERA), step_ms / 1000
    errors_ms(stream, packets(np.arange(0, 6, 0.01)))
    later = packets(step_s + np.arange(6, 14, 0.01), sensor_zero_s=step_s - 3, seq=600)
    assert errors_ms(stream, later)[-100:].max() < 0.3


@pytest.mark.parametrize("bit", range(12))
@pytest.mark.parametrize("event", range(3))
def test_a_bit_error_in_time_spoils_no_later_packet(event, bit):
    pairs = list(packets(np.arange(0, 1, 0.01)))
    pairs[50][0].data.view("<u2")[4 * event] ^= 1 << bit
    assert errors_ms(EventStream(CAMERA), pairs)[53:].max() < 0.2


def test_repeated_and_overtaken_packets_are_dropped():
    stream, sent = EventStream(CAMERA), [packet for packet, _ in packets(np.arange(0, 0.05, 0.01))]
    assert [len(stream.push(sent[n]).t_ns) for n in (0, 0, 2, 1, 3)] == [3, 0, 3, 0, 3]


def test_davis_frames_follow_its_events():
    for encoding, shift_ms in ("libcaer", -3000), ("evt3", 0):
        stream = EventStream(CAMERA)
        errors_ms(stream, packets(np.arange(0, 1, 0.01), encoding=encoding))
        assert abs(stream.frame_time_ns(EPOCH_NS + 4000 * MS) - EPOCH_NS - (4000 + shift_ms) * MS) < 0.2 * MS


def test_converted_recordings_keep_their_times():
    data = event_data.mono(np.array([0, 33_000]), 1, 2, 0)
    events = EventStream(CAMERA).push(EventPacket("cam", EPOCH_NS, "mono", data, 0, EPOCH_NS, EPOCH_NS))
    assert events.t_ns.tolist() == [EPOCH_NS, EPOCH_NS + 33 * MS]


@pytest.mark.parametrize("encoding", ["evt3", "libcaer", "libcaer_cmp", "mono", "trigger"])
def test_noise_gives_ordered_events_that_precede_their_arrival(encoding):
    rng, stream, newest_ns = np.random.default_rng(3), EventStream(Camera("cam", 2048, 2048, has_events=True)), 0
    for n in range(1500):
        data, now_ns = rng.integers(0, 256, rng.integers(0, 2000), np.uint8), EPOCH_NS + 10 * n * MS
        time_base_ns = int(rng.integers(0, 2**64, dtype=np.uint64))
        t_ns = stream.push(EventPacket("cam", now_ns, encoding, data, n + n // 50, time_base_ns, now_ns)).t_ns
        assert (np.diff(t_ns, prepend=newest_ns, append=now_ns) >= 0).all()
        newest_ns = t_ns.max(initial=newest_ns)


def test_errors_name_the_camera():
    with pytest.raises(InputError, match="camera cam: event encoding 'evt9'"):
        EventStream(CAMERA).push(EventPacket("cam", 0, "evt9", np.zeros(2, np.uint8), 0))


@pytest.mark.parametrize("scene", ["drop", "rotor", "jelly"])
def test_reference_offsets_are_found(shared, scene):
    for camera, truth in json.loads((shared / "reference" / scene / "events.json").read_text()).items():
        stream, errors_ns = EventStream(CAMERA), []
        for arrival_ns, message in event_data.bag_packets(shared / "reference" / scene / "bag", f"/{camera}/events"):
            stamp_ns = message.header.stamp.sec * 10**9 + message.header.stamp.nanosec
            stream.push(EventPacket(camera, stamp_ns, "evt3", message.events, message.seq, 0, arrival_ns))
            errors_ns.append(stream.clock.to_ros_ns(0) - truth["ros_ns_at_sensor_zero"])
        assert min(errors_ns[100:]) >= 0 and max(errors_ns[100:]) < 0.25 * MS


@pytest.mark.parametrize("seed", range(4))
def test_held_packets_give_the_events_of_lone_ones_despite_loss_and_repeats(seed):
    rng = np.random.default_rng(seed)
    sent = [packet for packet, _ in packets(np.arange(300) * 0.005, seed=seed) if rng.random() > 0.03]
    sent = [packet for packet in sent for _ in range(1 + (rng.random() < 0.03))]
    alone, together, got, joined = EventStream(CAMERA), EventStream(CAMERA), [], 0
    expected_ns = np.concatenate([alone.push(packet).t_ns for packet in sent])
    for packet in sent:
        is_held = together.hold(packet)
        if together.held_packets and (not is_held or packet is sent[-1] or rng.random() < 0.2):
            joined += together.held_packets
            got.append(together.release().t_ns)
        if not is_held:
            got.append(together.push(packet).t_ns)
    assert joined > 150 and together.lost_packets == alone.lost_packets
    np.testing.assert_allclose(np.concatenate(got) - expected_ns, 0, atol=0.15 * MS)
