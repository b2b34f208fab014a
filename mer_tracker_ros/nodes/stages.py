"""The three stages that only answer calls, each as a node in a process of its own."""

from functools import partial

from mer_tracker_ros.nodes.link import serve
from mer_tracker_ros.nodes.process import load_kernels, new_node
from mer_tracker_ros.tracking.following import Stages

# By node: its field of `Stages`.
STAGE_NODES = {"event_patch_tracker": "events", "image_relocalizer": "relocalizer", "kalman_fusion": "kalman"}


def _run(name: str) -> None:
    node = new_node(name)
    load_kernels()
    serve(node, name, lambda: getattr(Stages(), STAGE_NODES[name]))


event_patch_tracker, image_relocalizer, kalman_fusion = (partial(_run, name) for name in STAGE_NODES)
