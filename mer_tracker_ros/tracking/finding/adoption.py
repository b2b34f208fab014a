"""Gives the bodies of a survey the points that lie on them."""

import numpy as np
from scipy.spatial.distance import cdist

from mer_tracker_ros.tracking.finding.lifting import SAME_MOMENT_NS
from mer_tracker_ros.tracking.finding.survey import BURIED, Survey
from mer_tracker_ros.tracking.fusion.grouping import cut_to_length
from mer_tracker_ros.tracking.fusion.parts import GUESS_PX, SURE_PX, PartTable, Points, new_points
from mer_tracker_ros.tracking.model.motion import Motion

_KNOWN_AROUND = 0.5  # in a body's size: this near to a sure point, the rough skin is left out


def adopt(table: PartTable, survey: Survey, motion: Motion, newcomers: Points) -> list[np.ndarray]:
    """Adds the newcomers and the bodies' skins. Returns the rows of each new part, which are in the world."""
    (pixel_m, range_m), points = survey.scale, table.points
    is_free = ~table.whole_parts() & ~table.adrift_parts()
    rows = np.flatnonzero(is_free[points.part] & (points.born_ns <= survey.t_ns + SAME_MOMENT_NS))
    xyz, sight = table.in_world(rows, motion.mean)
    if len(pixel := np.flatnonzero(sight.any(axis=1))):
        is_sure = points.sigma_m[rows[pixel]] < SURE_PX * pixel_m
        shift = _onto_bodies(survey, xyz[pixel], sight[pixel], is_sure)
        xyz[pixel], sight[pixel] = xyz[pixel] + shift, sight[pixel] + shift
        points.sigma_m[rows[pixel[shift.any(axis=1)]]] = GUESS_PX * pixel_m
    body_of, gap = survey.locate(xyz)
    is_on = (body_of >= 0) & (points.is_track[rows] | (gap > -BURIED))
    table.detach(rows[is_on], xyz[is_on], sight[is_on])
    rows = np.concatenate([rows[is_on], table.add_points(newcomers)])
    body_of, groups = np.concatenate([body_of[is_on], survey.locate(newcomers.local)[0]]), []
    for index, body in enumerate(survey.bodies):
        skin = table.add_points(new_points(survey.t_ns, *body.skin, None))
        own = np.concatenate([rows[body_of == index], skin])
        xyz, is_sure = table.points.local[own], table.points.sigma_m[own] < SURE_PX * pixel_m
        is_known = cdist(xyz, xyz[is_sure]).min(axis=1, initial=np.inf) < _KNOWN_AROUND * survey.size_m[index]
        own = own[is_sure | ~is_known | table.points.is_track[own]]
        groups += cut_to_length(table.points.local, [own], range_m)
    return groups


def _onto_bodies(survey: Survey, xyz: np.ndarray, sight: np.ndarray, is_sure: np.ndarray) -> np.ndarray:
    """What takes each pixel's point onto the body that its ray meets, unless it has been found on or before that."""
    length_m = np.linalg.norm(sight, axis=1)
    distance_m, is_through, is_met = survey.meet(xyz - sight, sight / length_m[:, None])
    is_behind = length_m > distance_m + BURIED * survey.size_m.max()
    is_in_the_air = (survey.locate(xyz)[0] < 0) & survey.outlines(xyz - sight * (1 - distance_m / length_m)[:, None])
    moves = np.where(is_sure, is_through & (is_behind | is_in_the_air), is_met)
    return sight * np.where(moves, distance_m / length_m - 1, 0)[:, None]
