import numpy as np
import pytest

from mer_tracker_ros import Camera, Config, Events, Frame, InputError, Lens, Rig, Transform
from mer_tracker_ros.sync.measurements import DepthView, EventStep, FrameStep, in_order
from mer_tracker_ros.sync.synchronizer import Synchronizer

MS = 1_000_000
T0 = 1_800_000_000 * 10**9
LENS, IMAGE = Lens(30, 30, 16, 12), np.zeros((24, 32), np.uint8)


def camera(name, **fields):
    return Camera(name, 32, 24, LENS, **{"world_from_camera": np.eye(4)} | fields)


RIG = Rig((camera("rgb", has_frames=True), camera("a", has_events=True), camera("b", has_events=True)))


def one_event_each_ms(name, start_ms, end_ms):
    return [Events(name, np.array([T0 + ms * MS]), [3], [4], [1], T0 + ms * MS) for ms in range(start_ms, end_ms)]


def ticks_of(messages, rig=RIG, **settings):
    synchronizer = Synchronizer(rig, Config(**settings))
    in_order = sorted(messages, key=lambda message: message.arrival_ns)
    return [tick for message in in_order for tick in synchronizer.push(message)] + list(synchronizer.finish())


@pytest.mark.parametrize("rate", [30, 150, 299.5, 1000])
def test_ticks_lie_on_whole_multiples_of_the_period(rate):
    t_ns = np.array([tick.t_ns for tick in ticks_of(one_event_each_ms("a", 3, 500), rate=rate)])
    periods = (t_ns - T0) * rate / 1e9
    np.testing.assert_allclose(periods, np.ceil(0.003 * rate) + np.arange(len(t_ns)), atol=1e-6)
    assert T0 + 499 * MS - 1e9 / rate < t_ns[-1] <= T0 + 499 * MS


def test_a_camera_that_dies_and_returns_stalls_nobody():
    ticks = ticks_of(one_event_each_ms("a", 0, 400) + one_event_each_ms("b", 0, 100) + one_event_each_ms("b", 300, 400))
    cameras = {
        (tick.t_ns - T0) // MS: [
            view.camera for step in tick.steps for view in step.views if step.t_ns > tick.t_ns - MS
        ]
        for tick in ticks
    }
    assert [cameras[ms] for ms in (60, 106, 200, 360)] == [[1, 2], [1], [1], [1, 2]]


def test_slices_hold_the_events_of_their_own_time():
    step = next(s for tick in ticks_of(one_event_each_ms("a", 0, 200)) for s in tick.steps if s.t_ns == T0 + 100 * MS)
    assert isinstance(step, EventStep)
    newest, before, earlier = (int(total[4, 3]) for total in step.views[0].sums[:3])
    assert (newest - before, before - earlier) == (4, 3)  # 100 to 103 ms, and 97 to 99 ms


@pytest.mark.parametrize(("late_ms", "tick_ms"), [(2, 100), (10, 100), (11, 106), (50, 140)])
def test_a_frame_is_used_from_the_first_tick_whose_deadline_it_meets(late_ms, tick_ms):
    frame = Frame("rgb", T0 + 100 * MS, IMAGE, T0 + (100 + late_ms) * MS)
    ticks = ticks_of([*one_event_each_ms("a", 0, 200), frame])
    used = [(tick.t_ns, step.t_ns) for tick in ticks for step in tick.steps if isinstance(step, FrameStep)]
    assert [((t_ns - T0) // MS, step_ns) for t_ns, step_ns in used] == [(tick_ms, frame.t_ns)]


def test_a_frame_gets_the_pose_of_its_own_time():
    rig = Rig((camera("rgb", has_frames=True, world_from_camera=None, frame_id="eye"), camera("b", has_frames=True)))
    poses = np.tile(np.eye(4), (20, 1, 1))
    poses[:, 0, 3] = np.arange(20) * 0.02
    messages = [Transform("world", "eye", pose, T0 + n * 10 * MS, T0 + n * 10 * MS) for n, pose in enumerate(poses)]
    messages += [Frame("rgb", T0 + ms * MS, IMAGE, T0 + (ms + 40) * MS) for ms in (55, 150)]
    viewpoint = next(step for tick in ticks_of(messages, rig) for step in tick.steps).views[0].viewpoint
    assert viewpoint.camera_from_world[0, 3] == pytest.approx(-0.11)
    assert viewpoint.camera_from_world_per_s[0, 3] == pytest.approx(-2)


def test_a_gap_of_days_is_skipped():
    day_ms = 86_400_000
    assert len(ticks_of(one_event_each_ms("a", 0, 100) + one_event_each_ms("a", day_ms, day_ms + 100))) == 30


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (Frame("rgb", T0, IMAGE[:20], T0), "32x20"),
        (Frame("rgb", T0, IMAGE.astype(float), T0), "uint8"),
        (Frame("nobody", T0, IMAGE, T0), "no camera 'nobody'"),
        (Events("rgb", np.array([T0]), [1], [1], [1], T0), "sent events"),
        (Events("a", np.array([T0]), [1, 2], [1], [1], T0), "different lengths"),
    ],
)
def test_bad_messages_are_refused_with_the_cause(message, cause):
    with pytest.raises(InputError, match=cause):
        ticks_of([message])


def test_depth_comes_after_the_frames_of_its_moment():
    depth, frames, later = DepthView(0, 1000, None, None), FrameStep(1200, ()), EventStep(3_000_000, ())
    assert [type(step) for step in in_order([later, depth, frames])] == [FrameStep, DepthView, EventStep]
