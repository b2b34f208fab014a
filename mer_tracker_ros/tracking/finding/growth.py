"""Grows surface outwards from stereo matches. A chance match does not grow, which is how it is found out."""

import math

import numpy as np

from mer_tracker_ros.geometry.lens import pixel_ray
from mer_tracker_ros.geometry.rigid import affine_of, along, dot, map_transposed, row_of
from mer_tracker_ros.jit import kernel
from mer_tracker_ros.tracking.finding.stereo import Eye, centre_of, climb
from mer_tracker_ros.tracking.matching.matcher import PATCH
from mer_tracker_ros.tracking.model.views import pixel_of

CELL_PX = 7
_MAX_STEP = 3.0  # in depth, per step sideways


@kernel
def grow(
    a: Eye, b: Eye, xyz: np.ndarray, normals: np.ndarray, is_open: np.ndarray, min_score: float, min_cells: int
) -> np.ndarray:
    """[n, 3], from seeds in order of trust. Fills and closes the cells of `a` that are open in `is_open`."""
    rows, columns = is_open.shape
    cells, points, ups = (
        np.empty(rows * columns, np.int64),
        np.empty((rows * columns, 3)),
        np.empty((rows * columns, 3)),
    )
    tried_by, patches = np.zeros((rows, columns), np.int64), np.empty((2, PATCH * PATCH), np.float32)
    pose, origin, cell_px, count = affine_of(a.camera_from_world), centre_of(a), CELL_PX / a.scale, 0
    for seed in range(len(xyz)):
        point, up = row_of(xyz, seed), row_of(normals, seed)
        u, v = pixel_of(a.lens, pose, point)
        if not (0 <= u < columns * cell_px and 0 <= v < rows * cell_px):
            continue
        row, column, first, grown = int(v / cell_px), int(u / cell_px), count, count
        while is_open[row, column] or grown > first:
            for down, right in ((0, 0), (0, 1), (1, 0), (0, -1), (-1, 0)):
                y, x = row + down, column + right
                if not (0 <= y < rows and 0 <= x < columns) or not is_open[y, x] or tried_by[y, x] == seed + 1:
                    continue
                tried_by[y, x] = seed + 1
                ray = map_transposed(pose, pixel_ray(a.lens, (x + 0.5) * cell_px, (y + 0.5) * cell_px))
                sight = along(point, origin, -1.0)
                beside_m, guess_m = math.sqrt(dot(sight, sight)), dot(sight, up) / dot(ray, up)
                if not abs(guess_m - beside_m) < _MAX_STEP * beside_m * cell_px / a.lens[0]:
                    continue
                score, distance_m, normal = climb(a, b, ray, guess_m, up, 2, patches)
                if score > min_score:
                    is_open[y, x], cells[count] = False, y * columns + x
                    points[count, 0], points[count, 1], points[count, 2] = along(origin, ray, distance_m)
                    ups[count, 0], ups[count, 1], ups[count, 2] = normal
                    count += 1
            if grown == count:
                break
            row, column, point, up = (
                cells[grown] // columns,
                cells[grown] % columns,
                row_of(points, grown),
                row_of(ups, grown),
            )
            grown += 1
        if count - first < min_cells:
            for n in range(first, count):
                is_open[cells[n] // columns, cells[n] % columns] = True
            count = first
    return points[:count]
