"""Video-GMAE: tracking that is learned from unlabelled video, by drawing it with moving 3D Gaussians."""

from importlib.util import find_spec

from mer_tracker_ros.errors import InputError

if not all(map(find_spec, ("torch", "safetensors"))):
    raise InputError("the gmae tracker needs torch: pip install 'mer_tracker_ros[train]'")
