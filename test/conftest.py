from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """Third-party and reference recordings, which are kept outside the repository."""
    if not SHARED.is_dir():
        pytest.skip("the recordings in ../shared are absent")
    return SHARED


def write_tiny_scene(folder, **changes):
    """A 0.3 s recording at 240x180: `bag/`, `queries.csv` and `truth.npz`. Changes are fields of SceneSpec."""
    from mer_tracker_ros.sim.recordings import write_recording
    from mer_tracker_ros.sim.simulation import Simulation
    from mer_tracker_ros.sim.spec import SceneSpec

    tiny = {"seed": 3, "duration_s": 0.3, "width": 240, "height": 180, "moving_points": 96, "still_points": 24}
    write_recording(Simulation(SceneSpec(**tiny | changes)), folder)
    return folder


@pytest.fixture(scope="session")
def tiny_scene(tmp_path_factory):
    """Makes a recording with any changes, as in `tiny_scene(kind="rotor", moving_rig=True)`; gives its folder."""
    return lambda **changes: write_tiny_scene(tmp_path_factory.mktemp("scene"), **changes)


@pytest.fixture(scope="session")
def tiny_rig(tiny_scene):
    """Thrown bodies seen by rgb0 to rgb3, event0 and event1, with 3D queries. Shared by tests: do not change it."""
    return tiny_scene()


@pytest.fixture(scope="session")
def tiny_davis(tiny_scene):
    """Thrown bodies seen by davis0 alone, with pixel queries. Shared by tests: do not change it."""
    return tiny_scene(rgb_cameras=0, event_cameras=0, davis_cameras=1)
