"""Video-GMAE: the renderer, tracking from Gaussians, the shipped weights, training and the commands."""

import subprocess
import sys

import cv2
import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="needs the train extra")

from mer_tracker_ros import Camera, Config, Frame, InputError, Query, Rig, TrackArrays, Tracker, track  # noqa: E402
from mer_tracker_ros.cli.main import main  # noqa: E402
from mer_tracker_ros.io.track_files import read_tracks  # noqa: E402
from mer_tracker_ros.learning.gmae import splatting  # noqa: E402
from mer_tracker_ros.learning.gmae.footage import Footage, write_simulated  # noqa: E402
from mer_tracker_ros.learning.gmae.gaussians import Gaussians, grid  # noqa: E402
from mer_tracker_ros.learning.gmae.model import Model  # noqa: E402
from mer_tracker_ros.learning.gmae.recipe import pretraining_losses  # noqa: E402
from mer_tracker_ros.learning.gmae.tracker import ClipTracker  # noqa: E402
from mer_tracker_ros.learning.gmae.zero_shot import follow  # noqa: E402
from mer_tracker_ros.sim.textures import make_texture  # noqa: E402

torch.set_num_threads(1)
RIG, PAN_PX = Rig((Camera("camera", 192, 144, has_frames=True),)), np.array([1.5, -0.75])


def random_gaussians(seed, count):
    rng = np.random.default_rng(seed)
    position = rng.uniform((-1.2, -1.2, 0.7), (1.2, 1.2, 1.5), (1, 2, count, 3))
    fields = position, rng.uniform(0.03, 0.5, (1, count, 3)), rng.normal(size=(1, count, 4))
    return Gaussians(*map(torch.tensor, (*fields, rng.random((1, 2, count, 3)), rng.random((1, count)))))


def pixel_by_pixel(gaussians, t, side):
    """From the definitions: centres and covariances in space, a pinhole's Jacobian, and compositing back to front."""
    from scipy.spatial.transform import Rotation

    position, scale, rotation, colour, opacity = (field[0].numpy() for field in gaussians)
    picture, focal = np.zeros((side, side, 4)), 4.0
    for g in np.argsort(-position[t, :, 2]):
        x, y, z = position[t, g, 2] * np.append(position[t, g, :2] / focal, 1)
        axes = Rotation.from_quat(np.roll(rotation[g], -1)).as_matrix() * scale[g] / focal
        jacobian = focal * np.array([[1 / z, 0, -x / z**2], [0, 1 / z, -y / z**2]])
        inverse = np.linalg.inv(jacobian @ axes @ axes.T @ jacobian.T + 0.008**2 * np.eye(2))
        for v, u in np.ndindex(side, side):
            offset = (2 * np.array([u, v]) + 1) / side - 1 - focal * np.array([x, y]) / z
            alpha = 0.99 * opacity[g] * max(np.exp(-offset @ inverse @ offset / 2) - np.exp(-4.5), 0)
            picture[v, u] += alpha * (np.append(colour[t, g], 1) - picture[v, u])
    return picture


@pytest.mark.parametrize("seed", range(2))
def test_the_renderers_agree_with_a_reference_and_with_their_slopes(seed):
    gaussians, slopes = random_gaussians(seed, 12), []
    expected, weights = pixel_by_pixel(gaussians, 1, 21), torch.randn(2, 21, 21, 4, generator=torch.manual_seed(0))
    for render in (splatting.render_compiled, splatting.render_plain):
        pictures = render(Gaussians(*(field.requires_grad_() for field in gaussians)).projected().at(0), 21)
        np.testing.assert_allclose(pictures[1].detach(), expected, atol=1e-5)
        slopes.append(torch.autograd.grad((weights * pictures).sum(), gaussians))
    torch.testing.assert_close(*slopes, rtol=1e-4, atol=1e-4)
    first, points = gaussians.projected().at(0, 0), grid(5)
    expected = splatting.visibility_plain(first, points).detach()
    np.testing.assert_allclose(splatting.visibility(first, points), expected, atol=1e-5)
    fields = [field.requires_grad_() for field in random_gaussians(seed, 4)]
    assert torch.autograd.gradcheck(lambda *parts: render(Gaussians(*parts).projected().at(0), 6), fields)


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e30])
def test_a_broken_gaussian_is_not_drawn(value):
    splats = random_gaussians(0, 1).projected().at(0)
    assert not splatting.render(splats._replace(centre=splats.centre * 0 + value), 8).any()


def test_points_follow_known_gaussians_and_hide_behind_nearer_ones():
    """A sheet slides and turns, and a nearer square crosses it. Errors are in pixels of 256."""
    times = torch.arange(16.0)[:, None, None]

    def on_sheet(places):
        x, y = places[..., :1], places[..., 1:]
        cos, sin = torch.cos(0.004 * times), torch.sin(0.004 * times)
        return torch.cat([cos * x - sin * y, sin * x + cos * y], -1) + times * torch.tensor([-0.01, 0.006])

    centre = torch.tensor([-0.9, 0.0]) + times * torch.tensor([0.12, 0.0])
    places = torch.cat([on_sheet(1.3 * grid(20)), centre + 0.26 * grid(4)], 1)
    depth = torch.cat([torch.full((400, 1), 2.0), torch.ones(16, 1)]) + torch.linspace(0, 0.01, 416)[:, None]
    position = torch.cat([places, depth.expand(16, -1, -1)], -1)[None]
    scale, upright = 0.07 * depth.expand(1, -1, 3), torch.tensor([1.0, 0, 0, 0]).expand(1, 416, 4)
    splats = Gaussians(position, scale, upright, torch.zeros_like(position), torch.ones(1, 416)).projected().at(0)
    starts = torch.tensor([[0.1, 0.7], [-0.4, -0.75], [0.05, -0.03], [-0.93, 0.05], [-0.95, 0.8]])
    truth = on_sheet(starts)
    truth[:, 3] = starts[3] + (centre - centre[0])[:, 0]
    found, is_seen = follow(splats, starts)
    error_px = 128 * (found - truth[1:]).norm(dim=-1)
    assert error_px.max() < 0.5
    assert is_seen[:, [0, 1, 3]].all()
    from_square = (truth[1:, 2] - centre[1:, 0]).abs().amax(-1)
    assert not is_seen[from_square < 0.24, 2].any()
    assert is_seen[from_square > 0.36, 2].all()
    assert torch.equal(is_seen[:, 4], truth[1:, 4, 0] > -1)


def panning(count):
    texture = (255 * make_texture(np.random.default_rng(0), "photo", 320, 1.2)).astype(np.uint8)
    return [cv2.warpAffine(texture, np.c_[np.eye(2), t * PAN_PX - 90], (192, 144)) for t in range(count)]


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("videos") / "pan.avi"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 25, (192, 144))
    for image in panning(19):
        writer.write(image)
    writer.release()
    return path


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code


@pytest.mark.parametrize(("mode", "limit_px"), [("zero-shot", 2), ("refined", 1), ("readout", 2)])
def test_the_shipped_weights_follow_a_pan_through_two_clips(video, mode, limit_px):
    """The later queries fall between two frames."""
    starts, born_s = np.random.default_rng(0).uniform(40, 120, (12, 2)), np.repeat([0, 0.62], 6)
    queries = [Query(n, round(1e9 * born_s[n]), tuple(uv), "camera") for n, uv in enumerate(starts)]
    tracks = track(video, queries=queries, tracker="gmae", gmae=mode, rate=100)
    assert np.array_equal(tracks.t_ns, np.arange(73) * 10**7)
    age_s = tracks.t_ns[:, None] / 1e9 - born_s
    assert np.array_equal(np.isnan(tracks.uv[..., 0]), age_s < -1e-6)
    error_px = np.linalg.norm(tracks.uv - starts - 25 * age_s[..., None] * PAN_PX, axis=-1)
    assert np.median(error_px[-1, :6]) < limit_px
    assert error_px[62, 6:].max() < 0.1
    assert tracks.visible[-1].mean() > 0.8
    np.testing.assert_allclose(np.nanmedian(tracks.velocity, (0, 1)), 25 * PAN_PX, rtol=0.1)


def test_a_point_hidden_where_clips_meet_goes_on_and_one_hidden_for_long_ends():
    class Scripted(Model):
        def follower(self, frames, mode):
            later = torch.tensor([int(frame[0, 0, 0]) for frame in frames[1:]])[:, None]

            def moved(points):
                is_hidden = (later >= 13) & (later < torch.where(points[:, 1] < 0, 18, 26))
                return points + (later[..., None] - later[0] + 1) * torch.tensor([2 / 192, 0]), ~is_hidden

            return moved

    frames = [Frame("camera", t * 10**8, np.full((144, 192), t, np.uint8)) for t in range(50)]
    queries = [Query(0, 0, (10, 20), "camera"), Query(1, 0, (10, 120), "camera"), Query(2, 3 * 10**9, (9, 9), "camera")]
    tracker = ClipTracker(RIG, Config(tracker="gmae", rate=10), queries, Scripted("small"))
    tracks = TrackArrays.from_ticks(tracker.run(frames))
    np.testing.assert_allclose(tracks.uv[:, 0, 0], 10 + np.arange(50), atol=1e-3)
    assert np.flatnonzero(~tracks.visible[:, 0]).tolist() == list(range(13, 18))
    assert np.flatnonzero(tracks.state[:, 1]).tolist() == list(range(23))
    assert np.flatnonzero(tracks.state[:, 2]).tolist() == list(range(30, 50))


def test_a_camera_of_a_bag_is_tracked_and_rendered_with_its_gaussians(tiny_rig, tmp_path, capsys):
    command = "track", tiny_rig / "bag", "--tracker=gmae", "--gmae=zero-shot", "--out", tmp_path / "tracks.mcap"
    assert run(*command) == 1
    assert "one frame camera (rgb0, rgb1, rgb2, rgb3)" in capsys.readouterr().err
    assert run(*command, "--cameras=rgb1", "--max-points=20") == 0
    assert read_tracks(tmp_path / "tracks.mcap").uv.shape[1] == 20
    assert run("render", tiny_rig / "bag", tmp_path / "tracks.mcap", "--speed=2", "--out", tmp_path / "a.mp4") == 0
    picture = cv2.resize(cv2.VideoCapture(str(tmp_path / "a.mp4")).read()[1], (32, 24), interpolation=cv2.INTER_AREA)
    frame, drawn, gaussians = picture[1:12, :16], picture[1:12, 16:], picture[13:, :16]
    assert np.corrcoef(frame.ravel(), drawn.ravel())[0, 1] > 0.8
    assert 5 < gaussians.mean() < drawn.mean()


def test_pretraining_reads_videos_images_and_bags_and_its_weights_track(video, tiny_scene, tmp_path, capsys):
    (images := tmp_path / "images").mkdir()
    for number, image in enumerate(panning(16)):
        cv2.imwrite(str(images / f"{number}.png"), image[..., 0])
    bag = tiny_scene(rgb_cameras=2, event_cameras=0, width=64, height=48, duration_s=0.5) / "bag"
    command = "train", tmp_path / "run", "--method=gmae", "--episodes=1", "--batch=4", "--workers=1"
    assert run(*command, "--videos", video.parent, "--videos", images, "--videos", bag) == 0
    assert len(list(tmp_path.glob("run/clips/*/frames*.npy"))) == 4
    assert track(video, tracker="gmae", gmae="zero-shot", weights=str(tmp_path / "run")).visible.any()
    with pytest.raises(InputError, match="has not been trained"):
        track(video, tracker="gmae", gmae="readout", weights=str(tmp_path / "run"))
    (images / "0.png").unlink()
    assert run("train", tmp_path / "short", *command[2:], "--videos", images) == 1
    assert "the 16 frames" in capsys.readouterr().err


def test_each_stage_changes_only_its_own_weights(tmp_path):
    command = "--method=gmae", "--episodes=1", "--batch=4", "--clips=1", "--workers=1", "--data", tmp_path / "clips"
    shipped = Model.load().state_dict()
    for stage, parts in ("pretrain", "encoder decoder"), ("readout", "readout"), ("finetune", "readout"):
        assert run("train", tmp_path / stage, *command, "--start-from=shipped", "--stages", stage) == 0
        model = Model.load(str(tmp_path / stage))
        changed = {name for name, value in model.state_dict().items() if not torch.equal(value, shipped[name])}
        assert {name.split(".")[0] for name in changed} == set(parts.split())
        assert torch.equal(model.readout.encoder.embed.weight, model.encoder.embed.weight) == (stage == "readout")


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    write_simulated({"seed": 0, "side": 128}, folder := tmp_path_factory.mktemp("clip"))
    return Footage([folder], torch.device("cpu"))


def test_labels_turn_with_their_frames(footage):
    for frames, tracks in zip(*footage.batch(np.random.default_rng(0), 12, 6, labelled=True), strict=True):
        colours = torch.nn.functional.grid_sample(
            frames.permute(0, 3, 1, 2), tracks[:, None, :, :2], align_corners=False
        )
        first, last = colours[[0, -1]][..., tracks[-1, :, 2] > 0]
        assert (last - first).abs().median() < 0.5 * (last.roll(1, -1) - first).abs().median()


def test_the_shipped_weights_draw_better_than_fresh_ones(footage):
    def loss(model):
        torch.manual_seed(0)
        return next(pretraining_losses(model, footage, 8, np.random.default_rng(0)))["colour"]

    assert loss(Model.load()) < 0.6 * loss(Model("small"))


@pytest.mark.parametrize("residuals", ["both", "position", "colour", "none"])
def test_only_the_chosen_residuals_change_gaussians(footage, residuals):
    (model := Model.load()).decoder.use_residuals(residuals)
    gaussians = model.decoder(model.encoder(footage.batch(np.random.default_rng(0), 1, 3).frames))
    assert sum(field.shape[-1] for field in gaussians[:4]) + 1 == 14
    assert gaussians.position.shape == (1, 3, 256, 3)
    for name in ("position", "colour"):
        assert getattr(gaussians, name).diff(dim=1).any() == (residuals in ("both", name))


def test_gradients_reach_all_of_the_paper_size():
    model, frames = Model("paper").eval(), torch.rand(1, 2, 224, 224, 3)
    assert 80e6 < sum(parameter.numel() for parameter in model.encoder.parameters()) < 90e6
    kept = model.encoder.choose_patches(2)
    assert kept.shape == (2, 10)
    pictures = splatting.render(model.decoder(model.encoder(frames, kept)).projected(), 16)
    model.readout.encoder.requires_grad_(False)
    places, logits = model.readout(frames, torch.zeros(1, 3, 2))
    (pictures.sum() + places.sum() + logits.sum()).backward()
    assert all(parameter.grad.any() for parameter in model.parameters() if parameter.requires_grad)


def test_wrong_uses_are_refused(video, tmp_path):
    (tmp_path / "gmae.safetensors").write_text("something else")
    for settings, cause in (
        ({"gmae": "readout"}, "also set tracker to gmae"),
        ({"tracker": "gmae", "matcher": "blinktrack"}, "neither a matcher"),
        ({"tracker": "gmae", "weights": str(tmp_path)}, "not a checkpoint"),
        ({"tracker": "gmae", "weights": str(video.parent)}, "there is no"),
        ({"tracker": "gmae", "queries": [Query(0, 0, (0, 0, 1))]}, "is in 3D"),
        ({"tracker": "gmae", "queries": [Query(0, 0, (500, 0), "camera")]}, "outside camera's 192x144"),
    ):
        with pytest.raises(InputError, match=cause):
            track(video, **settings)
    with pytest.raises(InputError, match="whole recordings"):
        Tracker(RIG, Config(tracker="gmae"))


def test_without_torch_the_command_says_what_to_install(video):
    code = "import sys; sys.modules['torch'] = None; from mer_tracker_ros.cli.main import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, "track", video, "--tracker=gmae"], capture_output=True, text=True
    )
    assert done.stderr.startswith("error: the gmae tracker needs the train extra: run pip install '.[train]' in")
