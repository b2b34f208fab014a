import itertools
import os

import pytest

_domains = itertools.count(os.getpid())


@pytest.fixture(scope="session")
def kernels():
    """Compiled once here, so that the nodes only load them."""
    from mer_tracker_ros.nodes.process import load_kernels

    load_kernels()


@pytest.fixture
def graph(tmp_path, kernels):
    from ros_harness import Graph

    graph = Graph(tmp_path, 20 + next(_domains) % 80)
    yield graph
    graph.close()


@pytest.fixture(scope="session")
def rig_file(tiny_rig, tmp_path_factory):
    """The calibration of `tiny_rig`'s cameras, for where there is no tf2_ros."""
    from mer_tracker_ros.io.recording import open_recording
    from mer_tracker_ros.io.rigs.rig_file import write_rig_file

    path = tmp_path_factory.mktemp("rig") / "rig.yaml"
    write_rig_file(path, open_recording(tiny_rig / "bag").rig)
    return path
