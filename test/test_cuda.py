"""Training and Video-GMAE on a GPU, against the same work on a CPU."""

import numpy as np
import pytest
from torchrun import train_in_processes

torch = pytest.importorskip("torch", reason="needs the train extra")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

from mer_tracker_ros.learning.gmae.model import Model  # noqa: E402
from mer_tracker_ros.learning.gmae.simulated import simulated_clip  # noqa: E402
from mer_tracker_ros.learning.run import METHODS, run_training  # noqa: E402
from mer_tracker_ros.learning.settings import TrainSettings  # noqa: E402
from mer_tracker_ros.learning.trainer import CHECKPOINT_NAME, read_checkpoint  # noqa: E402

TINY = {"episodes": 1, "batch": 16, "clips": 2, "clip_width": 96, "scenes": 1, "variants": 1}
EXPORTED = {"blinktrack": "blinktrack_event.onnx", "mer": "mer_full.onnx", "gmae": "gmae.safetensors"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("clips")


class Stopped(Exception):
    pass


@pytest.mark.parametrize("name", METHODS)
def test_each_stage_begins_with_the_losses_of_a_cpu(name, data):
    def first_losses(device):
        torch.manual_seed(0)
        method = METHODS[name](TrainSettings(method=name, **TINY))
        method.make_clips(data / name, 1, lambda _: None)
        method.model.to(device)
        clips = method.read_clips(data / name, range(method.clip_count))
        steps = {stage.name: next(stage.episode(np.random.default_rng(0))) for stage in method.stages(lambda: clips)}
        return {(stage, key): loss.item() for stage, losses in steps.items() for key, loss in losses.items()}

    assert first_losses("cuda") == pytest.approx(first_losses("cpu"), rel=0.02, abs=0.002)


@pytest.mark.parametrize("size", ["small", "paper"])
@pytest.mark.parametrize("name", METHODS)
def test_a_run_that_was_stopped_is_finished_and_exported(name, size, data, tmp_path):
    def stop(task, done, total, losses):
        if losses:
            raise Stopped

    settings = TrainSettings(method=name, size=size, learning_rate=0.0005, **TINY)
    with pytest.raises(Stopped):
        run_training(settings, tmp_path, data=data / name, device="cuda", workers=1, report=stop)
    assert run_training(settings, tmp_path, data=data / name, device="cuda", workers=1)
    assert (tmp_path / EXPORTED[name]).is_file()
    assert all(tensor.isfinite().all() for tensor in read_checkpoint(tmp_path / CHECKPOINT_NAME)[1].values())


@pytest.mark.parametrize("spare", [0, 1])
def test_torchrun_takes_one_process_for_each_gpu(spare, data, tmp_path):
    options = "--method=gmae", "--clips=2", "--episodes=1", "--batch=4"
    done = train_in_processes(torch.cuda.device_count() + spare, tmp_path, "--data", data / "gmae", *options)
    assert ("each process needs a GPU" in done.stderr) == bool(spare)
    assert (tmp_path / EXPORTED["gmae"]).is_file() != bool(spare), done.stderr


@pytest.mark.parametrize("mode", ["zero-shot", "refined", "readout"])
def test_gmae_follows_points_as_on_a_cpu(mode):
    frames, points = simulated_clip(3_000_000, (128, 128)).frames, torch.rand(200, 2, generator=torch.manual_seed(0))
    places, seen = Model.load().follower(frames, mode)(1.6 * points.cuda() - 0.8)
    cpu_places, cpu_seen = Model.load().cpu().follower(frames, mode)(1.6 * points - 0.8)
    assert 64 * (places.cpu() - cpu_places).norm(dim=-1).median() < 0.2  # px
    assert (seen.cpu() == cpu_seen).float().mean() > 0.95
