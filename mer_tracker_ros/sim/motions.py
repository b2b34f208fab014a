"""The kinds of scene. Each is built at scale 1, around a point 0.4 m above the origin of the floor."""

from collections.abc import Callable

import numpy as np

from mer_tracker_ros.sim.physics import SAMPLE_HZ, Motion, run
from mer_tracker_ros.sim.spec import Kind

Rng = np.random.Generator


def _numbers(*values: float) -> str:
    return " ".join(f"{value:.5f}" for value in values)


def _geom(kind: str, size: tuple[float, ...], position: tuple[float, ...] = (0, 0, 0), more: str = "") -> str:
    return f'<geom type="{kind}" size="{_numbers(*size)}" pos="{_numbers(*position)}" {more}/>'


def _solid(rng: Rng, index: int) -> str:
    a, b, c = rng.uniform(0.055, 0.09, 3)
    return [_geom("box", (a, b, c)), _geom("ellipsoid", (a, a, a)), _geom("cylinder", (a, b))][index % 3]


def _awkward(rng: Rng, index: int) -> str:
    """A stool, a ring, a dumbbell, a plate or a cross: non-convex or thin."""
    r = rng.uniform(0.08, 0.11)
    legs = [_geom("box", (0.011, 0.011, 0.05), (x * 0.8 * r, y * 0.6 * r, -0.06)) for x in (-1, 1) for y in (-1, 1)]
    ring = [
        _geom("box", (0.014, 0.45 * r, 0.025), (r * np.cos(a), r * np.sin(a), 0), f'euler="0 0 {np.degrees(a)}"')
        for a in np.arange(8) * np.pi / 4
    ]
    ends = [_geom("ellipsoid", (0.045, 0.045, 0.045), (0, 0, z)) for z in (-r, r)]
    parts = [
        [_geom("box", (r, 0.8 * r, 0.01)), *legs],
        ring,
        [_geom("cylinder", (0.008, r)), *ends],
        [_geom("box", (r, 0.8 * r, 0.003))],
        [_geom("box", (1.3 * r, 0.025, 0.012)), _geom("box", (0.025, 1.3 * r, 0.011))],
    ]
    return "".join(parts[index % 5])


def _throw(rng: Rng, duration_s: float, gravity: float, geoms: Callable[[Rng, int], str]) -> Motion:
    """From a ring towards its middle, so that the bodies meet in the air and then hit the floor."""
    count, first, turn = rng.integers(4, 7), rng.integers(15), rng.uniform(0, 2 * np.pi)
    xml, velocities = "", []
    for index in range(count):
        angle = turn + 2 * np.pi * index / count
        outward = np.array([np.cos(angle), np.sin(angle), 0])
        position = rng.uniform(0.3, 0.34) * outward + (0, 0, rng.uniform(0.42, 0.65))
        xml += f"""<body pos="{_numbers(*position)}" quat="{_numbers(*rng.normal(size=4))}">
            <freejoint/>{geoms(rng, int(first + index))}</body>"""
        throw = -rng.uniform(0.5, 1.2) * outward + rng.normal(0, 0.15, 3) + (0, 0, rng.uniform(-0.2, 0.9))
        velocities += [throw * np.sqrt(gravity / 9.81), rng.normal(0, 5, 3)]
    return run(xml, duration_s, gravity, start_velocity=np.concatenate(velocities))


def thrown(rng: Rng, duration_s: float, gravity: float) -> Motion:
    return _throw(rng, duration_s, gravity, _solid)


def shapes(rng: Rng, duration_s: float, gravity: float) -> Motion:
    return _throw(rng, duration_s, gravity, _awkward)


def jelly(rng: Rng, duration_s: float, gravity: float) -> Motion:
    """Thrown bodies that ring in three modes of stretch and shear. Contacts use the shape at rest."""
    motion = thrown(rng, duration_s, gravity)
    poses = motion.world_from_local
    t_s = np.arange(len(poses)) / SAMPLE_HZ
    for body in range(poses.shape[1]):
        modes = rng.normal(0, rng.uniform(0.05, 0.09), (3, 3, 3))
        modes = (modes + modes.transpose(0, 2, 1)) / 2
        swing = np.sin(2 * np.pi * t_s[:, None] * rng.uniform(2.5, 7, 3))
        strain = np.eye(3) + np.tensordot(swing, modes, 1)
        poses[:, body, :, :3] = poses[:, body, :, :3] @ (strain / np.cbrt(np.linalg.det(strain))[:, None, None])
    return motion


def rotor(rng: Rng, duration_s: float, gravity: float) -> Motion:
    """A disc and a blade spin up about tilted axes."""
    disc = _geom("cylinder", (rng.uniform(0.12, 0.18), 0.012))
    blade = _geom("box", (rng.uniform(0.16, 0.22), rng.uniform(0.035, 0.055), 0.012))
    turn, xml = rng.uniform(0, 2 * np.pi), ""
    for side, geom in ((1, disc), (-1, blade)):
        position = side * 0.23 * np.cos(turn), side * 0.23 * np.sin(turn), rng.uniform(0.3, 0.5)
        lean = rng.uniform(0, 2 * np.pi)
        axis = _numbers(np.cos(lean), np.sin(lean), rng.uniform(0.6, 2))
        xml += f'<body pos="{_numbers(*position)}" zaxis="{axis}"><joint axis="0 0 1"/>{geom}</body>'
    top_speed, lag_s = rng.uniform(18, 36, 2) * rng.choice([-1, 1], 2), rng.uniform(0.12, 0.35, 2)
    return run(xml, duration_s, gravity, joint_positions=lambda t: top_speed * (t + lag_s * np.expm1(-t / lag_s)))


def chain(rng: Rng, duration_s: float, gravity: float) -> Motion:
    """Links on ball joints, held out level and then flung down."""
    links = rng.integers(4, 7)
    half, xml = 0.28 / links, ""
    for link in reversed(range(links)):
        geom = _geom("box", (0.94 * half, *rng.uniform(0.03, 0.043, 2)), (half, 0, 0), 'contype="0"')
        xml = f'<body pos="{2 * half * (link > 0)} 0 0"><joint type="ball" damping="0.002"/>{geom}{xml}</body>'
    xml = f'<body pos="0 0 {rng.uniform(0.6, 0.66)}" euler="0 0 {rng.uniform(0, 360)}">{xml}</body>'
    spin = rng.normal(0, 1.2, (links, 3))
    spin[:, 1] += rng.uniform(2, 4) * (np.arange(links) == 0) + 0.5
    return run(xml, duration_s, gravity, start_velocity=spin.ravel())


def figure(rng: Rng, duration_s: float, gravity: float) -> Motion:
    """A ten-part puppet that jumps, turns and swings its limbs."""

    def limb(y: float, z: float, radius: float, half: float) -> str:
        geom = _geom("cylinder", (radius, half), (0, 0, -half))
        return f"""<body pos="0 {y} {z}"><joint axis="0 1 0"/><joint axis="{np.sign(y)} 0 0"/>{geom}
            <body pos="0 0 {-2 * half}"><joint axis="0 1 0"/>{geom}</body></body>"""

    limbs = [limb(side * 0.115, 0.1, 0.026, 0.06) + limb(side * 0.045, -0.11, 0.034, 0.075) for side in (-1, 1)]
    xml = f"""<body pos="0 0 0.43" euler="0 0 {rng.uniform(0, 360)}">
        <joint type="slide" axis="1 0 0"/><joint type="slide" axis="0 0 1"/><joint axis="0 0 1"/>
        {_geom("box", (0.05, 0.085, 0.11))}{_geom("ellipsoid", (0.055, 0.05, 0.06), (0, 0, 0.17))}
        {"".join(limbs)}</body>"""
    reach = np.r_[0.25, 0.12, 1.6, np.tile([1.4, 1.3, -1.5, -1.0, 0.4, 1.3], 2)] * rng.uniform(0.6, 1, 15)
    rate_hz = np.r_[0.6, 2, 0.7, np.full(12, 1.8)] * rng.uniform(0.7, 1.3, 15)
    return run(xml, duration_s, gravity, joint_positions=lambda t: reach * np.sin(np.pi * rate_hz * t) ** 2)


def cloth(rng: Rng, duration_s: float, gravity: float) -> Motion:
    """A sloping sheet, pinned at two corners, swings down and ripples."""
    side, spacing = 9, rng.uniform(0.048, 0.058)
    heading, dip = rng.uniform(0, np.pi), 0.2  # half angles
    slope = np.array([np.cos(heading), -np.sin(heading), np.cos(heading), np.sin(heading)]) * [1, dip, dip, 1]
    xml = f"""<body name="rail" pos="0 0 {rng.uniform(0.55, 0.65)}" quat="{_numbers(*slope)}">
        <flexcomp name="cloth" type="grid" dim="2" count="{side} {side} 1" spacing="{spacing} {spacing} {spacing}"
                  pos="{spacing * (side - 1) / 2 - 0.05} 0 0" mass="0.1" radius="0.002">
          <edge equality="true" damping="0.01"/><contact selfcollide="none" contype="0" conaffinity="0"/>
          <pin id="0 {side - 1}"/>
        </flexcomp></body>"""
    x, y = np.mgrid[:side, :side].reshape(2, -1) / (side - 1)
    velocity = np.zeros((side * side, 3))
    velocity[:, 2] = x * (rng.uniform(-2, -1) + 0.8 * np.sin(rng.uniform(3, 6) * y + rng.uniform(0, 6)))
    free = np.delete(velocity, [0, side - 1], axis=0)
    return run(xml, duration_s, gravity, start_velocity=free.ravel(), steps_per_sample=1)


MOTIONS: dict[Kind, Callable[[Rng, float, float], Motion]] = {
    "thrown": thrown,
    "rotor": rotor,
    "chain": chain,
    "jelly": jelly,
    "figure": figure,
    "cloth": cloth,
    "shapes": shapes,
}
