"""Loading every kernel before the rig is known. One that compiled on a camera's first message would lose the next."""

import struct
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from mer_tracker_ros.codecs.decoder import ENCODINGS, EventDecoder
from mer_tracker_ros.config import Config
from mer_tracker_ros.evaluation.pictures.marks import draw_marks
from mer_tracker_ros.geometry.lens import Lens
from mer_tracker_ros.io.bags.ros_images import decode_depth
from mer_tracker_ros.messages import Transform
from mer_tracker_ros.rig import Camera, Rig
from mer_tracker_ros.sync.transforms import TransformTree
from mer_tracker_ros.tracker import Tracker
from mer_tracker_ros.warm_up import warm_up

_ONE_RVL_PIXEL = struct.pack("<iffIII", 0, 0, 0, 1, 1, 1 << 28)
_DAVIS = Camera("a", 64, 64, Lens(64, 64, 32, 32), np.eye(4), has_frames=True, has_events=True)
_WITH_DEPTH = replace(_DAVIS, name="b", has_depth=True)


def warm_up_networks(config: Config) -> None:
    """They are loaded only where they are chosen."""
    if config.learned_weights is not None or config.learns_fusion:
        for cameras in ((_DAVIS,), (_DAVIS, _WITH_DEPTH)):
            warm_up(Rig(cameras), config)


def warm_up_any_rig() -> None:
    for cameras in ((_DAVIS,), (replace(_DAVIS, has_frames=False),), (_DAVIS, _WITH_DEPTH)):
        Tracker(Rig(cameras), queries=[]).warm_up()
    for encoding in ENCODINGS:
        EventDecoder(encoding, 1, 1).decode(b"")
    decode_depth(SimpleNamespace(format="16UC1; compressedDepth rvl", data=_ONE_RVL_PIXEL))
    draw_marks(np.zeros((1, 1, 3), np.uint8), np.zeros((1, 1, 2)), np.zeros((1, 3), np.uint8), np.ones(1, bool))
    moving = TransformTree()
    for t_ns, pose in enumerate((np.eye(4), np.diag([-1.0, -1, 1, 1]))):
        moving.add(Transform("world", "a", pose, t_ns))
    moving.lookup("world", "a", 1)
