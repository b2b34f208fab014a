"""Training MER-Tracker, its export, and its adapters."""

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="needs the train extra")

from mer_tracker_ros import track  # noqa: E402
from mer_tracker_ros.cli.main import main  # noqa: E402
from mer_tracker_ros.learning.mer import recipe, rollouts  # noqa: E402
from mer_tracker_ros.learning.mer.model import SMALL  # noqa: E402
from mer_tracker_ros.learning.mer.runs import make_runs, read_runs  # noqa: E402
from mer_tracker_ros.learning.settings import TrainSettings  # noqa: E402
from mer_tracker_ros.learning.trainer import CHECKPOINT_NAME, load_weights, read_checkpoint  # noqa: E402
from mer_tracker_ros.networks import SHIPPED  # noqa: E402
from mer_tracker_ros.sim.spec import SceneSpec  # noqa: E402
from mer_tracker_ros.tracking.mer import weights  # noqa: E402
from mer_tracker_ros.tracking.mer.cloud import ALL_ON  # noqa: E402
from mer_tracker_ros.tracking.mer.fusion import MerFusion  # noqa: E402
from mer_tracker_ros.tracking.mer.sweep import Step, Sweep  # noqa: E402

SPECS = {"tiny": SceneSpec(seed=3, duration_s=0.25, width=240, height=180, moving_points=64, frames={"depth": True})}
torch.set_num_threads(1)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    make_runs(folder := tmp_path_factory.mktemp("data"), SPECS, None, 2, workers=1)
    return read_runs(folder, ["tiny"], 2), folder


def losses(method, runs):
    with torch.no_grad():
        return sum(sum(step.values()) for step in method.stages(lambda: runs)[0].episode(np.random.default_rng(0)))


def assert_runs_as_in_torch(networks, model):
    rng = np.random.default_rng(0)
    for name, network in networks.items():
        inputs = {key: rng.random((150, *shape), np.float32) for key, shape in network.shapes.items()}
        if "nodes" in inputs:
            inputs["nodes"][..., -13:-4:4] += 3  # information matrices are positive definite
        with torch.no_grad():
            part, more = getattr(model, weights.NETWORKS[name]), {"is_full": True} if name == "full" else {}
            expected = part(**{key: torch.tensor(values) for key, values in inputs.items()}, **more)
        for exported, original in zip(network(**inputs), expected, strict=True):
            np.testing.assert_allclose(exported, original, rtol=2e-3, atol=2e-3)


def test_a_stored_run_gives_the_tracks_that_the_tracker_does(runs):
    (run, _), folder = runs
    expected = track(folder / "scenes/tiny/bag", queries=folder / "scenes/tiny/queries.csv", fusion="mer")
    fusion = MerFusion("", in_hindsight=False)
    last = [fusion.push(tracks, sighting) for tracks, sighting in run.replay()][-1]
    np.testing.assert_allclose(last.position[np.argsort(last.ids)], expected.xyz[-1], atol=1e-4)


def test_a_residual_turns_with_its_part_but_is_not_stretched(runs):
    run, quarter_turn = runs[0][0], np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])
    sighting, sweep = run.sighting(run.sighted[-1]), Sweep(SMALL.node, SMALL.width, ALL_ON)
    Step(sweep, sighting).finish(None).belief.residual[:] = 0.01, 0, 0.01
    geometry = sighting.geometry._replace(pose=quarter_turn @ np.diag([1, 1, 5]) @ sighting.geometry.pose)
    assert np.allclose(Step(sweep, sighting._replace(geometry=geometry)).start, [0, 0.01, 0.01])


def test_a_base_learns_and_is_exported(runs, tmp_path, monkeypatch):
    monkeypatch.setattr(recipe, "suite", lambda *_, **__: SPECS)
    monkeypatch.setattr(rollouts, "STEPS", 12)
    torch.manual_seed(0)
    method = recipe.Mer(TrainSettings(method="mer", batch=24))
    before = losses(method, runs[0])
    with pytest.raises(SystemExit) as stop:
        main(
            ["train", str(tmp_path), "--method=mer", f"--data={runs[1]}", "--variants=2", "--episodes=8", "--batch=24"]
        )
    assert not stop.value.code
    load_weights(method.model, read_checkpoint(tmp_path / CHECKPOINT_NAME)[1])
    assert losses(method, runs[0]) < 0.9 * before
    assert_runs_as_in_torch(weights.load_networks(str(tmp_path)), method.model)


def test_an_adapter_is_small_and_runs_as_in_torch(runs, tmp_path, monkeypatch):
    monkeypatch.setattr(rollouts, "STEPS", 3)
    method = recipe.Mer(TrainSettings(method="mer", batch=24, adapt_to=str(runs[1] / "scenes/tiny/bag")))
    assert_runs_as_in_torch(weights.load_networks(""), method.model)
    (stage,) = method.stages(lambda: runs[0])
    optimizer = torch.optim.Adam(stage.parameters, 0.01)
    for step in stage.episode(np.random.default_rng(0)):
        sum(step.values()).backward()
        optimizer.step()
    method.export(tmp_path)
    assert (tmp_path / weights.ADAPTER_NAME).stat().st_size < 0.05 * (SHIPPED / weights.BASE_NAME).stat().st_size
    assert_runs_as_in_torch(weights.load_networks(str(tmp_path)), method.model)
    with pytest.raises(AssertionError):
        assert_runs_as_in_torch(weights.load_networks(""), method.model)


def test_the_paper_size_takes_a_step(runs):
    method = recipe.Mer(TrainSettings(method="mer", size="paper", batch=8))
    (stage,) = method.stages(lambda: runs[0])
    sum(next(stage.episode(np.random.default_rng(0))).values()).backward()
    assert sum(parameter.numel() for parameter in stage.parameters) > 5e6
    assert all(parameter.grad.isfinite().all() for parameter in stage.parameters if parameter.grad is not None)
    assert method.model.frames.cnn.first.weight.grad.any() and method.model.events.lstm.weight_hh.grad.any()
