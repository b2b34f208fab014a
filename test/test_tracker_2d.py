"""One camera, on a texture that slides at a known speed."""

import cv2
import numpy as np
import pytest

from mer_tracker_ros import Camera, Config, Events, Frame, Query, Rig, TrackArrays, Tracker
from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.tracks.track_arrays import TrackHeader
from mer_tracker_ros.tracking.model.motion import MEASURED
from mer_tracker_ros.tracking.planar import classic
from mer_tracker_ros.tracking.planar.dynamics import DYNAMICS, usual_noise
from mer_tracker_ros.tracking.planar.event_flow import at_rest
from mer_tracker_ros.tracking.planar.fusion import STATE, Evidence, PointFusion
from mer_tracker_ros.tracking.planar.neighbours import Neighbours
from mer_tracker_ros.tracking.planar.points import new_points

NOISE = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(300, 400)), (0, 0), 2)
WALL = (128 + 45 * NOISE / NOISE.std()).clip(15, 255).astype(np.float32)
START = np.array([(u, v) for u in range(60, 130, 20) for v in range(40, 90, 20)], float)


def shift_px(t_s):
    """Sways quickly enough that frames alone, extrapolated, are pixels off."""
    return np.stack([120 * t_s + 8 * np.sin(25 * t_s), 60 * t_s], axis=-1)


def picture(t_s, cover):
    image = cv2.getRectSubPix(WALL, (200, 140), tuple((200, 150) - shift_px(np.float64(t_s))))
    if cover and t_s > 0.15:
        image[:, :125] = WALL[-140:, :125]
    return image


def run(has_frames, has_events, queries, cover=False, **settings):
    rig, messages = Rig((Camera("eye", 200, 140, has_frames=has_frames, has_events=has_events),)), []
    level = np.log(picture(0, cover))
    for ms in range(400):
        image, t_ns = picture(ms / 1000, cover), ms * 10**6
        steps = np.trunc((np.log(image) - level) / 0.15)
        level += 0.15 * steps
        y, x = np.nonzero(steps)
        if has_events:
            messages.append(Events("eye", np.full(len(x), t_ns), x, y, steps[y, x] > 0, t_ns))
        if has_frames and ms % 33 == 0:
            messages.append(Frame("eye", t_ns, image.astype(np.uint8)))
    return TrackArrays.from_ticks(Tracker(rig, Config(**settings), queries).run(messages), TrackHeader.of(rig))


def errors_px(tracks):
    """From each track's own first sample."""
    drift = tracks.uv - shift_px(tracks.t_ns / 1e9)[:, None]
    first = np.isfinite(drift[..., 0]).argmax(axis=0)
    return np.linalg.norm(drift - drift[first, np.arange(len(first))], axis=-1)


QUERIES = [Query(n, 0, tuple(uv), "eye") for n, uv in enumerate(START)]


def test_two_threads_give_the_tracks_that_one_does(monkeypatch):
    alone = run(True, True, QUERIES)
    monkeypatch.setattr(classic, "_POINTS_FOR_TWO_THREADS", 2)
    np.testing.assert_array_equal(run(True, True, QUERIES).uv, alone.uv)


MATCHERS = pytest.mark.parametrize("matcher", ["classic", "blinktrack"])


@MATCHERS
def test_events_carry_points_between_frames(matcher):
    fused, frames_alone = (errors_px(run(True, has_events, QUERIES, matcher=matcher)) for has_events in (True, False))
    assert np.median(fused) < 0.8
    assert np.percentile(fused, 95) < 0.8 * np.percentile(frames_alone, 95)
    assert np.median(frames_alone[-5]) < 3


@pytest.mark.parametrize(("has_frames", "within_px"), [(True, 0.6), (False, 4.0)])
def test_chooses_corners_itself(has_frames, within_px):
    tracks = run(has_frames, True, None)
    assert tracks.visible[-5].sum() > 50
    assert np.median(errors_px(tracks)[tracks.visible]) < within_px


def test_neighbours_carry_a_hidden_point_round_a_turn():
    """They are of two bodies, and only the point's own may count."""
    rng, neighbours, period_s = np.random.default_rng(0), Neighbours(), 0.013
    start, turns = rng.uniform(-40, 40, 40) + 1j * rng.uniform(-40, 40, 40), np.arange(40) % 3 != 1
    start[0] = 30  # coasting would miss by 17 px
    kalman, points = PointFusion(DYNAMICS, usual_noise(320)), new_points(0, np.arange(40))
    kalman.add(0, uv := np.column_stack([start.real, start.imag]))
    neighbours.add(uv)
    for step in range(1, 40):
        t_ns, turned = round(step * period_s * 1e9), start * np.exp(3j * step * period_s)
        true = np.column_stack(
            [np.where(turns, turned, start + 200 * step * period_s), np.where(turns, 3j * turned, 200)]
        )
        points["in_sight"][0] = step < 12
        evidence = Evidence.blank(t_ns, 40)
        evidence.rows["kind"], evidence.rows["cov"] = MEASURED * points["in_sight"][:, None], 0.01 * np.eye(2)
        evidence.rows["value"] = true.view(float).reshape(-1, 2, 2)
        kalman.update(evidence)
        kalman.update(neighbours.measure(t_ns, kalman.estimate(t_ns), points, 0, period_s))
    assert np.linalg.norm(kalman.estimate(t_ns)["mean"][0, :2] - true.view(float)[0, :2]) < 1


@pytest.mark.parametrize("size", [(9, 9), (40, 30)])
def test_rest_is_the_lack_of_paired_events_also_at_the_border(size):
    rng, states = np.random.default_rng(0), np.zeros(200, STATE)
    counts, oldest = rng.choice([-1, 0, 1], size, p=[0.1, 0.8, 0.1]), rng.choice([0, 255], size)
    states["mean"][:, :2] = rng.integers(-10, 50, (200, 2))
    pairs = np.zeros(size, int)
    pairs[1:, 1:] = (counts[1:, 1:] * [counts[:-1, 1:], counts[1:, :-1]] > 0).sum(0)
    pairs.ravel()[-16:] = 0  # lanes do not read the image's last few pixels
    y, x = np.indices(size)
    near = [(abs(x - u) <= 6) & (abs(y - v) <= 6) for u, v in states["mean"][:, :2]]
    resting = at_rest((oldest + counts).astype(np.uint8), oldest.astype(np.uint8), states)
    assert np.mean(resting == [pairs[box].sum() < 4 for box in near]) > 0.97


def test_the_event_module_holds_on_to_the_first_frame():
    tracks = run(True, True, QUERIES, matcher="blinktrack", follow="events")
    assert tracks.visible[-1].mean() > 0.7
    assert np.median(errors_px(tracks)[-10:]) < 1


@MATCHERS
def test_a_query_between_frames_is_carried_to_the_next(matcher):
    late = [Query(n, 146_666_667, tuple(uv), "eye") for n, uv in enumerate(START)]
    assert np.median(errors_px(run(True, True, late, matcher=matcher))[-10:]) < 2


def test_the_learned_matcher_chooses_points_and_repeats_itself():
    first, second = (run(True, True, None, matcher="blinktrack", max_points=40) for _ in range(2))
    np.testing.assert_array_equal(first.uv, second.uv)
    assert first.visible[-5].sum() > 20
    assert np.median(errors_px(first)[first.visible]) < 0.8


@pytest.mark.parametrize(
    ("streams", "settings", "cause"),
    [
        ((False, True), {"matcher": "blinktrack"}, "has no frames"),
        ((False, True), {"follow": "frames"}, "has no frames"),
        ((True, False), {"follow": "events"}, "has no events"),
        ((True, True), {"matcher": "blinktrack", "weights": "nowhere"}, "there is no nowhere"),
    ],
)
def test_settings_that_the_camera_cannot_serve_are_refused(streams, settings, cause):
    with pytest.raises(InputError, match=cause):
        Tracker(Rig((Camera("eye", 9, 9, has_frames=streams[0], has_events=streams[1]),)), Config(**settings))


@pytest.mark.parametrize(("matcher", "fooled_share"), [("classic", 0), ("blinktrack", 0.35)])
def test_a_covered_point_is_not_claimed_visible(matcher, fooled_share):
    """The cover has the wall's own texture, and the small image module takes some of it for the point."""
    tracks = run(True, True, QUERIES, cover=True, matcher=matcher)
    covered = START[:, 0] + shift_px(np.float64(0.25))[0] < 115
    tick = np.searchsorted(tracks.t_ns, 250_000_000)
    assert covered.sum() >= 3
    assert tracks.visible[tick, covered].mean() <= fooled_share
    assert tracks.visible[tick, START[:, 0] == 120].all()
