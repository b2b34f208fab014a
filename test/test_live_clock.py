"""Live time, from the messages' stamps."""

import pytest
from live_rehearsal import MS, S

from mer_tracker_ros.live.clock import StampClock


def test_one_camera_on_another_clock_does_not_move_time():
    clock = StampClock()
    for n in range(40):
        wall_ns = 100 * S + n * 33 * MS
        arrivals = [
            clock.arrival_ns(name, wall_ns - lag_ns, wall_ns, False) for name, lag_ns in (("a", MS), ("b", 50 * S))
        ]
        assert arrivals == [wall_ns, None] and not clock.has_jumped(wall_ns)
    assert clock.astray_s("b") == pytest.approx(-50)
    clock.coast(wall_ns + S)
    assert clock.now_ns == wall_ns + 33 * MS


def test_a_stall_is_not_taken_for_a_jump():
    clock = StampClock()

    def hear(names, stamp_ms, received_ms):
        arrivals = [
            clock.arrival_ns(name, 100 * S + stamp_ms * MS, 100 * S + received_ms * MS, False) for name in names
        ]
        assert not clock.has_jumped(100 * S + received_ms * MS)
        return arrivals

    for stamp_ms, received_ms in ((0, 600), (610, 611), (640, 641), (670, 1300), (1310, 1311), (1340, 1341)):
        assert all(hear("abc", stamp_ms, received_ms))
    hear("a", 1900, 1901)
    for stamp_ms in (1370, 1400, 1430):
        assert not any(hear("bc", stamp_ms, 1902))
    assert all(hear("abc", 1930, 1931))


def test_a_loop_is_noticed_at_the_first_frames_but_one_stray_stamp_each_is_none():
    clock = StampClock()
    for topic in "abcde":
        assert clock.arrival_ns(topic, 5 * S, 100 * S, topic == "a")
    for topic in "abc":
        assert not clock.arrival_ns(topic, S, 100 * S + MS, topic == "a") and not clock.has_jumped(100 * S + MS)
    assert not clock.arrival_ns("a", S + MS, 100 * S + 2 * MS, True) and clock.has_jumped(100 * S + 2 * MS)
