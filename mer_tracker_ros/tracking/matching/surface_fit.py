"""Refines a part's surfels from the parallax that its motion reveals."""

import math
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.geometry.rigid import (
    along,
    dot,
    inverted,
    map_direction,
    map_transposed,
    row_of,
    scaled,
    tangents,
    unit,
)
from mer_tracker_ros.jit import kernel, lean
from mer_tracker_ros.tracking.matching.solver import INLIER_CHI2, residual_of
from mer_tracker_ros.tracking.matching.surfel_matching import Matches
from mer_tracker_ros.tracking.model.scene import Scene
from mer_tracker_ros.tracking.model.surface import FIRST_TRUST, Surface, keep_if_near, refit_planes

_NEIGHBOURS = 7
_TILT_GAIN = 2.5  # the matcher's noise model is made for shifts, and is too cautious for shear
_FIRST_TILT_SIGMA = 0.45  # radians
_SLOPE_SIGMA, _BEND_SIGMA = 0.13, 0.5  # between neighbours
_MEMORY = 0.9  # per match, once a surfel is well known
_WELL_KNOWN_DEPTH, _WELL_KNOWN_TILT = 4.0, 200.0  # information: in that of the first guess, and per rad^2
_MIN_SIGMA = 0.25  # of the first guess's
_TRUST_GAIN, _TRUST_RETURN = 0.15, 0.01


class SurfaceCorrection(NamedTuple):
    """Per match, quadratic costs on moving its surfel along the normal and on tilting the normal."""

    surfel: np.ndarray  # [n], counted from the part's first
    depth: np.ndarray  # [n, 2]: information, pull
    tilt: np.ndarray  # [n, 4, 3]: information, then pull, in the part's axes
    tried: np.ndarray  # the surfel of every patch that was looked for, found or not


class SurfaceBelief(NamedTuple):
    """The sum of such costs so far, about where each surfel is now."""

    depth: np.ndarray  # [S, 2]
    tilt: np.ndarray  # [S, 4, 3]
    first_sigma_m: np.ndarray  # [S]
    neighbours: np.ndarray  # [S, _NEIGHBOURS]


@kernel
def surface_correction(
    matches: Matches, change: np.ndarray, chi2: np.ndarray, sigma_m: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first three fields of one, from the matches that agree with a fit."""
    surfel, depth, tilt = np.empty(len(chi2), np.int64), np.zeros((len(chi2), 2)), np.empty((len(chi2), 4, 3))
    count = 0
    for n in range(len(chi2)):
        if chi2[n] < INLIER_CHI2:
            surfel[count], information, pull = matches.surfel[n], 0.0, 0.0
            for side in range(2):
                gradient = matches.depth_gradient[n, side]
                information += gradient**2
                pull += gradient * residual_of(matches.rows, n, side, change)
            # The rows' noise includes the surfel's own uncertainty, which a measurement of it must not.
            scale = 1 / max(1 - sigma_m[surfel[count]] ** 2 * information, 0.05)
            depth[count, 0], depth[count, 1] = information * scale, pull * scale
            for row in range(4):
                for k in range(3):
                    tilt[count, row, k] = matches.tilt[n, row, k]
            count += 1
    return surfel[:count], depth[:count], tilt[:count]


def new_belief(surface: Surface) -> SurfaceBelief:
    count = len(surface.xyz)
    tilt = np.zeros((count, 4, 3))
    tilt[:, :3] = np.eye(3) / _FIRST_TILT_SIGMA**2
    depth = np.column_stack([surface.sigma_m**-2.0, np.zeros(count)])
    return SurfaceBelief(depth, tilt, surface.sigma_m.copy(), _nearest(surface.xyz, surface.normal))


@kernel
def _nearest(xyz: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """On the same side of the part; a surfel with too few such neighbours is its own."""
    nearest, gaps = np.empty((len(xyz), _NEIGHBOURS), np.int64), np.empty(_NEIGHBOURS)
    for i in range(len(xyz)):
        for k in range(_NEIGHBOURS):
            nearest[i, k], gaps[k] = i, math.inf
        for j in range(len(xyz)):
            apart = along(row_of(xyz, j), row_of(xyz, i), -1.0)
            if dot(apart, apart) < gaps[-1] and j != i and dot(row_of(normal, i), row_of(normal, j)) > 0:
                keep_if_near(nearest[i], gaps, j, dot(apart, apart))
    return nearest


@lean
def _absorb(belief: SurfaceBelief, trust: np.ndarray, correction: SurfaceCorrection) -> None:
    # A surfel that lies in the air or on blank paint keeps failing. It is left out, and tried again after a while.
    for i in range(len(trust)):
        trust[i] += _TRUST_RETURN * (FIRST_TRUST - trust[i])
    for i in correction.tried:
        trust[i] *= 1 - _TRUST_GAIN
    for i in correction.surfel:
        trust[i] = min(trust[i] + _TRUST_GAIN, 1.0)
    for n in range(len(correction.surfel)):
        i = correction.surfel[n]
        # Matches against one keyframe repeat its errors, so what is known stops growing.
        keep = _MEMORY if belief.depth[i, 0] > _WELL_KNOWN_DEPTH / belief.first_sigma_m[i] ** 2 else 1.0
        for k in range(2):
            belief.depth[i, k] = keep * belief.depth[i, k] + correction.depth[n, k]
        keep = _MEMORY if belief.tilt[i, 0, 0] + belief.tilt[i, 1, 1] + belief.tilt[i, 2, 2] > _WELL_KNOWN_TILT else 1.0
        for row in range(4):
            for k in range(3):
                belief.tilt[i, row, k] = keep * belief.tilt[i, row, k] + _TILT_GAIN * correction.tilt[n, row, k]


@lean
def _relax(xyz: np.ndarray, normal: np.ndarray, sigma_m: np.ndarray, belief: SurfaceBelief) -> None:
    """One sweep, in place, towards the smooth surface that fits the belief."""
    for i in range(len(xyz)):
        point, up, tilt = row_of(xyz, i), row_of(normal, i), belief.tilt[i]
        first, second = tangents(up)
        information = row_of(tilt, 0), row_of(tilt, 1), row_of(tilt, 2), row_of(tilt, 3)
        on_first, on_second = map_transposed(information, first), map_transposed(information, second)
        # The normal equations of the rise and of the two tilts, column by column, and their right side.
        x = belief.depth[i, 0], 0.0, 0.0
        y, z = (0.0, dot(first, on_first), dot(second, on_first)), (0.0, dot(first, on_second), dot(second, on_second))
        pull = belief.depth[i, 1], dot(first, information[3]), dot(second, information[3])
        for k in range(_NEIGHBOURS):
            j = belief.neighbours[i, k]
            other, apart = row_of(normal, j), along(row_of(xyz, j), point, -1.0)
            if j == i or dot(up, other) < 0:
                continue
            # On a plane, on a sphere and across an edge, the chord is square to the mean of the two normals.
            mean = unit(along(up, other, 1.0))
            gradient, miss_m = (dot(mean, up), -dot(apart, first) / 2, -dot(apart, second) / 2), dot(mean, apart)
            variance = (_SLOPE_SIGMA * (3 - 2 * dot(up, other))) ** 2 * dot(apart, apart) + 0.5 * sigma_m[j] ** 2
            # The terms are robust, so that edges stay sharp.
            weighted, bend = scaled(gradient, 1 / (variance + miss_m**2)), (dot(other, first), dot(other, second))
            stiffness = 1 / (_BEND_SIGMA**2 + bend[0] ** 2), 1 / (_BEND_SIGMA**2 + bend[1] ** 2)
            x = along(x, weighted, gradient[0])
            y = along((y[0], y[1] + stiffness[0], y[2]), weighted, gradient[1])
            z = along((z[0], z[1], z[2] + stiffness[1]), weighted, gradient[2])
            pull = pull[0], pull[1] + stiffness[0] * bend[0], pull[2] + stiffness[1] * bend[1]
            pull = along(pull, weighted, miss_m)
        sigma_m[i] = max(1 / math.sqrt(belief.depth[i, 0]), _MIN_SIGMA * belief.first_sigma_m[i])
        rise_m, to_first, to_second = map_direction(inverted((x, y, z, pull)), pull)
        xyz[i, 0], xyz[i, 1], xyz[i, 2] = along(point, up, rise_m)
        turned = unit(along(along(up, first, to_first), second, to_second))
        normal[i, 0], normal[i, 1], normal[i, 2] = turned
        belief.depth[i, 1] -= belief.depth[i, 0] * rise_m
        spent = map_transposed(information, along(turned, up, -1.0))
        tilt[3, 0], tilt[3, 1], tilt[3, 2] = along(information[3], spent, -1.0)


@lean
def refine(scene: Scene, part: int, belief: SurfaceBelief, correction: SurfaceCorrection, sweeps: int) -> None:
    """Takes in the correction, and lets the part's surfels and its solid follow."""
    first, end = scene.first_surfel[part], scene.first_surfel[part + 1]
    _absorb(belief, scene.trust[first:end], correction)
    for _ in range(sweeps):
        _relax(scene.xyz[first:end], scene.normal[first:end], scene.sigma_m[first:end], belief)
    if sweeps:
        refit_planes(scene.planes[scene.first_plane[part] : scene.first_plane[part + 1]], scene.xyz[first:end])
