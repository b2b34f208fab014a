import itertools
import os

import pytest

_domains = itertools.count(os.getpid())


@pytest.fixture(scope="session")
def kernels():
    """Compiled once here, so that the nodes only load them."""
    from mer_tracker_ros.nodes.process import load_kernels

    load_kernels(3)


@pytest.fixture
def graph(tmp_path, kernels):
    from ros_harness import Graph

    graph = Graph(tmp_path, 20 + next(_domains) % 80)
    yield graph
    graph.close()


@pytest.fixture(scope="session")
def rig_file(tiny_rig, tmp_path_factory):
    """The poses of `tiny_rig`'s cameras, for where there is no tf2_ros."""
    import yaml

    from mer_tracker_ros.io.recording import open_recording

    poses = {camera.name: camera.world_from_camera for camera in open_recording(tiny_rig / "bag").rig.cameras}
    cameras = {
        name: {"pose": {"translation": pose[:3, 3].tolist(), "rotation": pose[:3, :3].tolist()}}
        for name, pose in poses.items()
    }
    path = tmp_path_factory.mktemp("rig") / "rig.yaml"
    path.write_text(yaml.safe_dump({"version": 1, "cameras": cameras}))
    return path
