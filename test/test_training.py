"""The shared trainer, on a toy model, and BlinkTrack's parts in torch."""

import csv
from functools import cache

import numpy as np
import pytest
from torchrun import train_in_processes

torch = pytest.importorskip("torch", reason="needs the train extra")

from mer_tracker_ros.cli.main import main  # noqa: E402
from mer_tracker_ros.errors import InputError  # noqa: E402
from mer_tracker_ros.learning.blinktrack.clips import Clips, make_clips  # noqa: E402
from mer_tracker_ros.learning.blinktrack.kalman import Filter  # noqa: E402
from mer_tracker_ros.learning.blinktrack.layers import Correlation  # noqa: E402
from mer_tracker_ros.learning.blinktrack.recipe import BlinkTrack  # noqa: E402
from mer_tracker_ros.learning.settings import TrainSettings  # noqa: E402
from mer_tracker_ros.learning.trainer import (  # noqa: E402
    CHECKPOINT_NAME,
    Stage,
    Team,
    load_weights,
    read_checkpoint,
    train,
)
from mer_tracker_ros.networks import Network  # noqa: E402
from mer_tracker_ros.tracking.model.motion import MEASURED  # noqa: E402
from mer_tracker_ros.tracking.planar.dynamics import DYNAMICS  # noqa: E402
from mer_tracker_ros.tracking.planar.fusion import PLACE, RATE, Evidence, PointFusion  # noqa: E402

ALONE = Team(0, 1, torch.device("cpu"))
torch.set_num_threads(1)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    make_clips(folder, 2, 96, workers=1)
    return folder


@pytest.mark.parametrize("seed", range(3))
def test_the_filter_agrees_with_the_live_one(seed):
    """Which gets the same measurements out of order."""
    rng, count, noise = np.random.default_rng(seed), 5, 2e5
    start, live, steps = rng.uniform(0, 100, (count, 2)), PointFusion(DYNAMICS, noise), []
    live.add(0, start)
    twin = Filter.newborn(torch.zeros(count).double(), torch.tensor(start), noise, DYNAMICS)
    for t_ns in np.cumsum(rng.integers(10**5, 10**7, 30)).tolist():
        root, used = rng.normal(size=(count, 2, 2)), rng.random(count) < 0.7
        uv, cov = start + t_ns * 2e-7 + rng.normal(size=(count, 2)), root @ root.transpose(0, 2, 1) + 0.01 * np.eye(2)
        on_rate = bool(rng.random() < 0.3)
        twin = twin.updated(*map(torch.tensor, (np.full(count, t_ns / 1e9), uv, cov, used)), on_rate)
        steps.append(Evidence.blank(t_ns, count))
        for field, value in (("kind", MEASURED * used), ("value", uv), ("cov", cov)):
            steps[-1].rows[field][:, RATE if on_rate else PLACE] = value
    for index in rng.permutation(len(steps)):
        live.update(steps[index])
    expected, twin = live.estimate(400_000_000), twin.predicted(torch.tensor([0.4] * count, dtype=torch.float64))
    np.testing.assert_allclose(twin.mean, expected["mean"], rtol=1e-6)
    np.testing.assert_allclose(twin.cov, expected["cov"], rtol=1e-6, atol=1e-6)


def test_gradients_pass_through_the_filter():
    steady = DYNAMICS._replace(slip_s=0.0, min_agility=np.ones(1), max_agility=np.ones(1))

    def last_state(uv, variance):
        state = Filter.newborn(torch.zeros(1).double(), torch.zeros(1, 2).double(), 1e6, steady)
        for step, t_s in enumerate((0.01, 0.013, 0.05)):
            cov = variance[step] * torch.eye(2).double()[None]
            state = state.updated(state.t_s * 0 + t_s, uv[step, None], cov, torch.tensor([True]))
        return state.mean

    uv = torch.tensor([[1, 0], [9, 9], [5, 0]], dtype=torch.float64, requires_grad=True)
    variance = torch.ones(3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(last_state, (uv, variance))
    last_state(uv, variance)[0, 3].square().backward()  # the true path keeps to its row
    assert variance.grad[1] < 0, "the outlier should learn to be less certain"


def test_correlation_is_a_sliding_product():
    templates, features = torch.randn(2, 3, 4, 4, 5), torch.randn(2, 5, 10, 10)
    scores = Correlation(4, 7, 10, 2)(templates, features)
    for n in range(2):
        top_right = torch.nn.functional.conv2d(features[n, :, :8, 2:], templates[n, :, :2, 2:].permute(0, 3, 1, 2))
        torch.testing.assert_close(scores[n, :, 1], top_right / 4)


def toy_run(folder, seed=0):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Conv1d(8, 8, 2), torch.nn.Flatten(), torch.nn.Linear(8, 1))

    def episode(rng):
        for inputs in torch.tensor(rng.normal(size=(2, 16, 8, 2)), dtype=torch.float32):
            yield {"error": (model(inputs)[:, 0] - inputs.sum((1, 2))).square().mean()}

    stages = [
        Stage(name, 6, 0.05, list(part.parameters()), episode) for name, part in (("all", model), ("top", model[2]))
    ]
    return train(model, stages, {"seed": seed}, folder, ALONE, report_every=2)


@pytest.mark.parametrize("reports", [1, 3, 4, 6])
def test_a_stopped_run_resumes_to_the_same_weights(tmp_path, reports):
    whole, stopped = list(toy_run(tmp_path / "whole")), toy_run(tmp_path / "stopped")
    assert [next(stopped) for _ in range(reports)] + list(toy_run(tmp_path / "stopped")) == whole
    for name in (CHECKPOINT_NAME, "curves.csv"):
        assert (tmp_path / "stopped" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_another_run_or_file_is_not_overwritten(tmp_path):
    next(toy_run(tmp_path))
    with pytest.raises(InputError, match="whose seed is 0, not 1"):
        next(toy_run(tmp_path, seed=1))
    (tmp_path / CHECKPOINT_NAME).write_text("something else")
    with pytest.raises(InputError, match="is not a checkpoint"):
        next(toy_run(tmp_path))


@pytest.mark.parametrize(("stage", "episodes"), [(2, 8), (3, 12)])
def test_a_tiny_run_lowers_its_loss(tmp_path, data, stage, episodes):
    torch.manual_seed(0)
    method = BlinkTrack(TrainSettings(batch=16, episodes=episodes))
    stage = method.stages(cache(lambda: Clips(data, range(2))))[stage]

    def loss():
        with torch.no_grad():
            return sum(step["displacement"] for seed in (7, 8) for step in stage.episode(np.random.default_rng(seed)))

    before = loss()
    list(train(method.model, [stage], {"seed": 0}, tmp_path, ALONE))
    assert loss() < 0.95 * before


def test_the_paper_size_takes_a_step(data):
    method = BlinkTrack(TrainSettings(size="paper", batch=1))
    assert sum(parameter.numel() for parameter in method.events.parameters()) > 30e6
    for stage in method.stages(lambda: Clips(data, range(1)))[2:]:
        optimizer, before = torch.optim.SGD(stage.parameters, 1e-3), stage.parameters[0].detach().clone()
        sum(next(stage.episode(np.random.default_rng(0))).values()).backward()
        optimizer.step()
        assert all(parameter.isfinite().all() for parameter in stage.parameters)
        assert not torch.equal(stage.parameters[0], before)


def test_two_processes_train_and_export_what_torch_computes(tmp_path, data):
    options = "--clips=2", "--clip-width=96", "--episodes=1", "--batch=4", "--device=cpu"
    done = train_in_processes(2, tmp_path, "--data", data, *options)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("image 1/1") == 1
    with (tmp_path / "curves.csv").open() as file:
        assert {row["stage"] for row in csv.DictReader(file)} == {"displacement", "uncertainty", "joint", "image"}

    method, rng = BlinkTrack(TrainSettings()), np.random.default_rng(0)
    load_weights(method.model, read_checkpoint(tmp_path / CHECKPOINT_NAME)[1])
    for name, module in (("event", method.events), ("image", method.images)):
        for suffix, call in (("_reference", module.encode), ("", module)):
            network = Network(f"blinktrack_{name}{suffix}", str(tmp_path))
            inputs = {key: rng.random((70, *shape), np.float32) for key, shape in network.shapes.items()}
            inputs |= {"grey": 255 * inputs["grey"]} if "grey" in inputs else {}
            with torch.no_grad():
                expected = call(*map(torch.tensor, inputs.values()))
            if not suffix:
                measured, state = (expected[:2], expected[2:]) if name == "event" else ([expected], [])
                expected = [*(x for one in measured for x in (one.shift, one.doubt_logit.sigmoid(), one.cov)), *state]
            for exported, original in zip(network(**inputs), [expected] if suffix else expected, strict=True):
                np.testing.assert_allclose(exported, original, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--size", "huge"], "--size"),
        (["--device", "tpu"], "auto, cpu or cuda"),
        (["--start-from", "none"], "none"),
        (["--stages", "Image, warp"], "no stage 'warp'"),
    ],
)
def test_bad_options_are_refused_before_any_work(tmp_path, capsys, options, cause):
    with pytest.raises(SystemExit) as stop:
        main(["train", str(tmp_path / "run"), *options])
    assert stop.value.code == 1
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_more_processes_than_gpus_are_refused(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    with pytest.raises(SystemExit):
        main(["train", str(tmp_path / "run")])
    assert "each process needs a GPU" in capsys.readouterr().err
