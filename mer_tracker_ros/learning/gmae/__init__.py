"""Video-GMAE: tracking that is learned from unlabelled video, by drawing it with moving 3D Gaussians."""

from importlib.util import find_spec

from mer_tracker_ros.errors import missing_extra

if not all(map(find_spec, ("torch", "safetensors"))):
    raise missing_extra("the gmae tracker", "train")
