"""Stored pictures of each part. They live in Numba's own lists, so that one kernel can go through many."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core.types import ListType
from numba.typed import List

from mer_tracker_ros.geometry.rigid import Vector, dot, row_of
from mer_tracker_ros.jit import kernel, lean
from mer_tracker_ros.sync.measurements import PYRAMID_LEVELS, FrameView, Viewpoint
from mer_tracker_ros.tracking.model.scene import Scene
from mer_tracker_ros.tracking.model.views import parts_from_camera
from mer_tracker_ros.tracking.model.visibility import Sight, sight_of

_MAX_ANCHORS = 48
_NEAR = math.cos(math.radians(28.0))
_NEW = math.cos(math.radians(20.0))
_USABLE = math.cos(math.radians(45.0))
_CROP_ALIGN = 16  # keeps every level's corner on a whole pixel


class Picture(NamedTuple):
    """A frame, or the piece of one whose corner is at `left` and `top`."""

    pyramid: tuple[np.ndarray, ...]
    left: int
    top: int
    viewpoint: Viewpoint
    camera: int
    t_ns: int
    dt_s: float  # of the exposure, after `t_ns`
    exposure_s: float


class Keyframe(NamedTuple):
    picture: Picture
    mean: np.ndarray
    seen: np.ndarray  # per surfel
    direction: Vector  # to the camera, in the part's axes


class Album(NamedTuple):
    anchors: list[Keyframe]  # the first picture from each direction
    directions: np.ndarray  # theirs, [_MAX_ANCHORS, 3]
    latest: list[Keyframe]  # one for each camera


def pictures_of(views: Sequence[FrameView]) -> list[Picture]:
    """A list for kernels. Python must not use its methods, which Numba would compile at every start."""
    pictures = _no_pictures()
    for view in views:
        _add_picture(pictures, view.pyramid, view.viewpoint, view.camera, view.t_ns, view.dt_s, view.exposure_s)
    return pictures


class Albums:
    def __init__(self) -> None:
        self.shelf = _no_albums()  # for kernels
        self.slots: dict[int, int] = {}  # where each is on it, by part id

    def keep(self, part_ids: list[int]) -> None:
        """One album for each of these parts, in their order."""
        if part_ids != list(self.slots):
            self.shelf = _reshelved(self.shelf, np.array([self.slots.get(key, -1) for key in part_ids], np.int64))
            self.slots = {key: slot for slot, key in enumerate(part_ids)}

    def read(self, part_id: int) -> tuple[list[Keyframe], list[Keyframe]]:
        """Its anchors, and each camera's latest."""
        return _contents(self.shelf, self.slots[part_id]) if part_id in self.slots else ([], [])

    def write(self, part_id: int, anchors: Sequence[Keyframe], latest: Sequence[Keyframe]) -> None:
        others = [key for key in self.slots if key != part_id]
        self.keep(others)
        self.keep([*others, part_id])
        for place, keyframe in enumerate([*anchors, *latest]):
            _put(self.shelf, len(others), keyframe, place < len(anchors))


@kernel
def remember(
    shelf: list[Album],
    pictures: list[Picture],
    scene: Scene,
    means: np.ndarray,
    first_part: int,
    renew_ns: np.ndarray,
    is_found: np.ndarray,
    is_adrift: np.ndarray,
) -> None:
    """A camera's latest picture of a part is replaced once it is `renew_ns` old."""
    for picture in pictures:
        placement = parts_from_camera(picture.viewpoint, means)
        for part in range(first_part, len(means)):
            album = shelf[part]
            latest = latest_of(album, picture.camera)
            if latest >= 0 and picture.t_ns - album.latest[latest].picture.t_ns < renew_ns[part]:
                continue
            sight, kept = sight_of(scene, placement, part, picture.viewpoint, 0.0), picture
            is_sound = (is_found[part] or latest < 0) and not is_adrift[part] and len(sight.surfels) >= 3
            is_anchor = is_sound and len(album.anchors) < _MAX_ANCHORS
            if is_anchor and _nearest(album.directions, len(album.anchors), sight.direction, 1.0)[1] <= _NEW:
                kept = _cropped(picture, sight)
                _put(shelf, part, _keyframe_of(kept, means[part], sight), True)
            _put(shelf, part, _keyframe_of(kept, means[part], sight), False)


@kernel
def _keyframe_of(picture: Picture, mean: np.ndarray, sight: Sight) -> Keyframe:
    return Keyframe(picture, mean.copy(), sight.seen, sight.direction)


@kernel
def anchor_of(album: Album, direction: Vector) -> int:
    """The oldest picture from near this direction has had the least time to drift. -1 if none is usable."""
    choice, cosine = _nearest(album.directions, len(album.anchors), direction, _NEAR)
    return choice if cosine > _USABLE else -1


@kernel
def latest_of(album: Album, camera: int) -> int:
    for n in range(len(album.latest)):
        if album.latest[n].picture.camera == camera:
            return n
    return -1


@lean
def _nearest(directions: np.ndarray, count: int, direction: Vector, near_enough: float) -> tuple[int, float]:
    """Which of the first few, and its cosine."""
    choice, best = -1, -1.0
    for n in range(count):
        cosine = min(dot(row_of(directions, n), direction), near_enough)
        if cosine > best:
            choice, best = n, cosine
    return choice, best


@kernel
def _put(shelf: list[Album], slot: int, keyframe: Keyframe, is_anchor: bool) -> None:
    album = shelf[slot]
    latest = latest_of(album, keyframe.picture.camera)
    if is_anchor:
        row = album.directions[len(album.anchors)]
        row[0], row[1], row[2] = keyframe.direction
        album.anchors.append(keyframe)
    elif latest < 0:
        album.latest.append(keyframe)
    else:
        album.latest[latest] = keyframe


@kernel
def _cropped(whole: Picture, sight: Sight) -> Picture:
    """Only what is around the part."""
    if not math.isfinite(sight.u):
        return whole
    reach, levels = int(1.3 * sight.radius_px) + 2 * _CROP_ALIGN, whole.pyramid
    left = max(int(sight.u) - reach, 0) // _CROP_ALIGN * _CROP_ALIGN
    top = max(int(sight.v) - reach, 0) // _CROP_ALIGN * _CROP_ALIGN
    box = left, top, max(int(sight.u) + reach, 0), max(int(sight.v) + reach, 0)
    fine = _cut(levels[0], box, 1), _cut(levels[1], box, 2), _cut(levels[2], box, 4)
    pyramid = (*fine, _cut(levels[3], box, 8), _cut(levels[4], box, 16))
    return Picture(pyramid, left, top, whole.viewpoint, whole.camera, whole.t_ns, whole.dt_s, whole.exposure_s)


@kernel
def _cut(image: np.ndarray, box: tuple[int, int, int, int], step_px: int) -> np.ndarray:
    left, top = box[0] // step_px, box[1] // step_px
    right, bottom = min(box[2] // step_px, image.shape[1]), min(box[3] // step_px, image.shape[0])
    piece = np.empty((max(bottom - top, 0), max(right - left, 0)), np.uint8)
    for y in range(piece.shape[0]):
        for x in range(np.uint64(piece.shape[1])):
            piece[y, x] = image[np.uint64(top + y), np.uint64(left) + x]
    return piece


def _type_of_keyframes() -> Any:
    viewpoint = Viewpoint(np.zeros(1), np.eye(4), np.eye(4), 0, 0)
    picture = Picture((np.zeros((1, 1), np.uint8),) * PYRAMID_LEVELS, 0, 0, viewpoint, 0, 0, 0.0, 0.0)
    return numba.typeof(Keyframe(picture, np.zeros(1), np.zeros(1, np.bool_), (0.0, 0.0, 0.0)))


_KEYFRAME = _type_of_keyframes()
_PICTURE = _KEYFRAME[0]
_ALBUM = numba.types.NamedTuple((ListType(_KEYFRAME), numba.float64[:, ::1], ListType(_KEYFRAME)), Album)


@kernel
def _no_pictures() -> list[Picture]:
    return List.empty_list(_PICTURE)


@kernel
def _add_picture(
    pictures: list[Picture],
    pyramid: tuple[np.ndarray, ...],
    viewpoint: Viewpoint,
    camera: int,
    t_ns: int,
    dt_s: float,
    exposure_s: float,
) -> None:
    pictures.append(Picture(pyramid, 0, 0, viewpoint, camera, t_ns, dt_s, exposure_s))


@kernel
def _no_albums() -> list[Album]:
    return List.empty_list(_ALBUM)


@kernel
def _reshelved(shelf: list[Album], slots: np.ndarray) -> list[Album]:
    """A slot of -1 gets a new album."""
    kept = _no_albums()
    for slot in slots:
        if slot < 0:
            kept.append(Album(List.empty_list(_KEYFRAME), np.zeros((_MAX_ANCHORS, 3)), List.empty_list(_KEYFRAME)))
        else:
            kept.append(shelf[slot])
    return kept


@kernel
def _contents(shelf: list[Album], slot: int) -> tuple[list[Keyframe], list[Keyframe]]:
    return list(shelf[slot].anchors), list(shelf[slot].latest)
