import numpy as np
import pytest

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.messages import EventPacket, Events, Frame
from mer_tracker_ros.sim.event_sensor import DARK, EventSensor
from mer_tracker_ros.sim.simulation import Simulation
from mer_tracker_ros.sim.spec import START_NS, EventSpec, SceneSpec
from mer_tracker_ros.sim.suites import MAX_SCENES, SUITE_SIZES, suite

IDEAL = {"threshold": 0.1, "mismatch": 0, "refractory_us": 0, "noise_hz": 0, "bandwidth_hz": 1e7}
SMALL = SceneSpec(duration_s=0.2, width=96, height=72, rgb_cameras=1, event_cameras=1, moving_at_start=True)


def respond(log_brightness, light=1.0, **changes):
    """Times, pixels and polarities of 20x20 pixels that all see this, one value a millisecond."""
    sensor = EventSensor("e", EventSpec(**IDEAL | changes), light, np.random.default_rng(0), (20, 20))
    images = (np.full((20, 20), np.exp(log) - DARK, np.float32) for log in log_brightness)
    batches = [sensor.see(step * 10**6, image) for step, image in enumerate(images)]
    t_ns, x, y, polarity = (np.concatenate([getattr(b, f) for b in batches]) for f in ("t_ns", "x", "y", "polarity"))
    assert (np.diff(t_ns) >= 0).all()
    return t_ns, y * 20 + x, polarity


def test_a_ramp_gives_evenly_spaced_events_of_its_sign():
    for ramp, sign in ((np.linspace(-3, 0, 11), 1), (np.linspace(0, -3, 11), 0)):
        t_ns, pixel, polarity = respond(ramp)
        assert (polarity == sign).all()
        assert set(np.bincount(pixel)) == {29, 30}
        np.testing.assert_allclose(np.diff(t_ns[pixel == 7]), 1e6 / 3, rtol=0.01)


def test_mismatch_spreads_the_counts():
    counts = np.bincount(respond(np.linspace(-3, 0, 11), mismatch=0.2)[1])
    assert np.log(counts).std() == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("seed", range(3))
def test_no_pixel_fires_within_its_refractory_time(seed):
    t_ns, pixel, _ = respond(np.random.default_rng(seed).uniform(-4, 0, 30), refractory_us=700, mismatch=0.2)
    assert 699_000 < min(np.diff(t_ns[pixel == n]).min() for n in range(400)) < 800_000


def test_a_step_is_answered_later_in_dim_light():
    step = [-1] + [0] * 60
    quick, slow, dim = (respond(step, light, bandwidth_hz=hz)[0].mean() for light, hz in ((1, 1e7), (1, 50), (0.1, 50)))
    assert slow - quick == pytest.approx(1e9 / (2 * np.pi * 50), rel=0.2)
    assert dim > 2 * slow


def test_a_still_scene_gives_only_noise_and_hot_pixels():
    assert len(respond([-1] * 100)[0]) == 0
    assert len(respond([-1] * 101, noise_hz=20)[0]) == pytest.approx(800, rel=0.15)
    pixel = respond([-1] * 101, hot_pixels=3)[1]
    assert len(set(pixel)) == 3
    assert len(pixel) > 50


def of_type(spec, kind, **options):
    return [message for message in Simulation(spec).messages(**options) if isinstance(message, kind)]


def test_a_seed_decides_the_recording():
    first, again, other = (
        np.concatenate(
            [(m.image.ravel() if isinstance(m, Frame) else m.data) for m in of_type(spec, Frame | EventPacket)]
        )
        for spec in (SMALL, SMALL, SMALL.changed({"seed": 1}))
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first[:10_000], other[:10_000])


def test_faults_of_the_link():
    spec = SMALL.changed({"events.lost_packets": 0.2, "silent_s.rgb0": (0.1, 0.2), "frames.triggered": False})
    messages = list(Simulation(spec).messages())
    assert (np.diff([message.arrival_ns for message in messages]) >= 0).all()
    seq = [message.seq for message in messages if isinstance(message, EventPacket)]
    assert len(seq) / (seq[-1] + 1) == pytest.approx(0.8, abs=0.07)
    stamps_ns = [message.t_ns for message in messages if isinstance(message, Frame)]
    assert round(np.diff(stamps_ns).max() * 30e-9) in (3, 4, 5)
    assert stamps_ns[0] > START_NS


def test_a_late_camera_shows_the_past():
    clean = SMALL.changed({"frames.noise": 0, "frames.rate_hz": 50})
    on_time, late = of_type(clean, Frame), of_type(clean.changed({"late_ms.rgb0": 20}), Frame)
    assert np.abs(late[6].image.astype(int) - on_time[5].image).max() <= 1
    assert np.abs(late[6].image.astype(int) - on_time[6].image).max() > 20


def test_calibration_errors_change_the_rig_and_not_the_truth():
    right, wrong = Simulation(SMALL), Simulation(SMALL.changed({"turned_deg.rgb0": 0.5, "focal_error.rgb0": 0.01}))
    (a, other_a), (b, other_b) = right.rig.cameras, wrong.rig.cameras
    assert np.degrees(np.arccos(a.world_from_camera[:3, 2] @ b.world_from_camera[:3, 2])) == pytest.approx(0.5)
    assert b.lens.fx / a.lens.fx == pytest.approx(1.01)
    np.testing.assert_array_equal(other_a.world_from_camera, other_b.world_from_camera)
    np.testing.assert_array_equal(right.truth["uv"], wrong.truth["uv"])
    with pytest.raises(InputError, match="no camera 'rgb7'"):
        Simulation(SMALL.changed({"late_ms.rgb7": 1}))


def test_exposure_blurs_only_what_moves():
    clean = SMALL.changed({"frames.noise": 0, "kind": "rotor"})
    sharp, blurred = (of_type(clean.changed({"frames.exposure_ms": ms}), Frame)[8].image for ms in (0.1, 30))
    differs = np.abs(sharp.astype(int) - blurred) > 1
    assert 0.005 < differs.mean() < 0.25
    assert (
        np.abs(np.diff(blurred.astype(int)))[differs[:, 1:]].mean()
        < np.abs(np.diff(sharp.astype(int)))[differs[:, 1:]].mean()
    )


@pytest.mark.parametrize("scale", [0.5, 2.5])
def test_bodies_fall_under_true_gravity_at_any_scale(scale):
    height_m = Simulation(SMALL.changed({"scale": scale})).truth["body_centre"][:, 1:, 2]
    assert np.median(np.diff(height_m, 2, axis=0)) * 150**2 == pytest.approx(-9.81, abs=0.3)


def test_bodies_rest_at_first_unless_already_under_way():
    for moving_at_start in (False, True):
        batches = of_type(
            SMALL.changed({"moving_at_start": moving_at_start, "events.noise_hz": 0}), Events, decoded=True
        )
        assert any(len(batch.t_ns) for batch in batches[:140]) == moving_at_start


def test_suites_share_no_seeds_or_textures():
    suites = {name: suite(name) for name in SUITE_SIZES}
    assert np.diff(sorted(next(iter(scenes.values())).seed for scenes in suites.values())).min() >= MAX_SCENES
    firsts = [Simulation(next(iter(scenes.values()))).scene.texels[:, 3] for scenes in suites.values()]
    assert np.abs(np.corrcoef(firsts)[np.triu_indices(3, 1)]).max() < 0.5
    assert len(suites["test"]) >= 20
    assert len({spec.kind for spec in suites["test"].values()}) == 7
