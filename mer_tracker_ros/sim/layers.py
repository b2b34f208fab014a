"""Flat textured layers that slide, turn and cover each other before one DAVIS, like BlinkTrack's MultiTrack."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from mer_tracker_ros.io.arrival import in_order_of_arrival
from mer_tracker_ros.messages import Events, Frame, Message
from mer_tracker_ros.rig import Camera, Rig
from mer_tracker_ros.sim.event_sensor import EventSensor
from mer_tracker_ros.sim.frame_sensor import develop
from mer_tracker_ros.sim.spec import FIRST_QUERY_S, START_NS, EventSpec, FrameSpec, to_ns
from mer_tracker_ros.sim.textures import GAMMA, LUMA_BGR, make_texture
from mer_tracker_ros.sim.truth import FORMAT_VERSION, TRUTH_HZ

_CAMERA = "davis0"
_POINTS = 256
_TEXTURE_PX = 512
_FRAME_DELAY_S = 0.005


@dataclass(frozen=True)
class _Layer:
    luma: np.ndarray
    alpha: np.ndarray | None  # None for the background, which repeats without end
    path: np.ndarray  # [ms, 5]: x, y, angle, and the logarithms of size and of aspect

    def image_from_layer(self, t_s: float) -> np.ndarray:
        ms, part = divmod(min(max(1000 * t_s, 0), len(self.path) - 2), 1)
        x, y, angle, size, aspect = (1 - part) * self.path[int(ms)] + part * self.path[int(ms) + 1]
        cos, sin = np.cos(angle), np.sin(angle)
        linear = np.array([[cos, -sin], [sin, cos]]) * np.exp([size + aspect, size - aspect])
        return np.column_stack([linear, (x, y) - linear.sum(1) * len(self.luma) / 2])


class LayeredScene:
    """Gives `rig`, `messages()` and `truth`. The seed decides the speeds and the sensor's qualities too."""

    def __init__(
        self, seed: int, width: int = 320, height: int = 240, duration_s: float = 0.8, paints: Sequence[np.ndarray] = ()
    ) -> None:
        """With `paints`, square BGR radiances, it is far quicker to make and is in colour, but has no messages."""
        self._paints = paints
        self.rig = Rig((Camera(_CAMERA, width, height, has_frames=True, has_events=True),))
        self._seed, self._size, self._duration_s = seed, np.array([width, height]), duration_s
        self._end_s = FIRST_QUERY_S + duration_s + 0.03
        self.start_ns, self.end_ns = START_NS, to_ns(self._end_s)
        rng = self._rng = np.random.default_rng([seed, 0])
        self._px_per_s = _log_uniform(rng, 40, 500)
        self._light = 1.0 if rng.random() < 0.6 else _log_uniform(rng, 0.05, 1)
        self._events = EventSpec(
            threshold=_log_uniform(rng, 0.15, 0.6),
            mismatch=rng.uniform(0.05, 0.25),
            bandwidth_hz=_log_uniform(rng, 300, 3000),
            refractory_us=_log_uniform(rng, 20, 1000),
            noise_hz=_log_uniform(rng, 0.02, 1),
            hot_pixels=int(rng.integers(12)),
        )
        self._frames = FrameSpec(
            rate_hz=float(rng.choice([20, 30, 30])),
            exposure_ms=_log_uniform(rng, 1, 15),
            noise=_log_uniform(rng, 0.004, 0.03),
        )
        still_camera = rng.random() < 0.2
        self._layers = [_Layer(self._texture(), None, self._path(0 if still_camera else self._px_per_s, 0.2))]
        self._layers += [self._sprite() for _ in range(rng.integers(4, 10))]

    def messages(self) -> Iterator[Message]:
        return in_order_of_arrival([self._event_stream(), self._frame_stream()])

    @cached_property
    def truth(self) -> dict[str, np.ndarray]:
        """As `Simulation.truth`; `xyz` is the place within the layer. Half of the points are corners."""
        rng = np.random.default_rng([self._seed, 1])
        times_s = FIRST_QUERY_S + np.arange(int(self._duration_s * TRUTH_HZ + 1e-6) + 1) / TRUTH_HZ
        luma = self.draw(FIRST_QUERY_S) @ LUMA_BGR if self._paints else self.draw(FIRST_QUERY_S)
        corners = cv2.goodFeaturesToTrack(luma ** (1 / GAMMA), _POINTS // 2, 0.01, 7)
        corners = np.zeros((0, 2), np.float32) if corners is None else corners[:, 0]
        start = np.vstack([corners, rng.uniform(6, self._size - 6, (_POINTS - len(corners), 2))])
        body = self._top_layer(start, FIRST_QUERY_S)
        poses = np.array([[layer.image_from_layer(t_s) for layer in self._layers] for t_s in times_s])[:, body]
        local = np.linalg.solve(poses[0, :, :, :2], (start - poses[0, :, :, 2])[..., None])
        uv = (poses[..., :2] @ local)[..., 0] + poses[..., 2]
        visible = np.array([self._top_layer(at, t_s) <= body for at, t_s in zip(uv, times_s, strict=True)])
        visible &= ((uv >= -0.5) & (uv < self._size - 0.5)).all(-1)
        return {
            "format_version": np.array(FORMAT_VERSION),
            "t_ns": np.array([to_ns(t_s) for t_s in times_s]),
            "ids": np.arange(_POINTS),
            "xyz": np.broadcast_to(np.column_stack([local[..., 0], body]), (len(uv), _POINTS, 3)),
            "visible": visible,
            "moving": np.ptp(uv, axis=0).max(1) > 0.5,
            "query_tick": np.zeros(_POINTS, np.int64),
            "cameras": np.array([_CAMERA]),
            "uv": uv[:, None].astype(np.float32),
            "visible_in": visible[:, None],
            "body": body,
        }

    def _texture(self) -> np.ndarray:
        rng = self._rng
        if self._paints:
            paint = np.rot90(self._paints[int(rng.integers(len(self._paints)))], int(rng.integers(4)))
            return paint * (_log_uniform(rng, 0.3, 1.2) * rng.uniform(0.6, 1.2, 3)).astype(np.float32)
        texture = make_texture(rng, "repeated" if rng.random() < 0.08 else "photo", _TEXTURE_PX, rng.uniform(0.7, 1.6))
        side = int(_TEXTURE_PX * rng.uniform(0.4, 1))
        luma = cv2.resize(texture**GAMMA @ LUMA_BGR, (side, side), interpolation=cv2.INTER_AREA)
        return cv2.GaussianBlur(luma, (0, 0), rng.uniform(0.3, 0.7)) * _log_uniform(rng, 0.3, 1.2)

    def _sprite(self) -> _Layer:
        rng = self._rng
        side = int(_log_uniform(rng, 24, 150))
        turns = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(5, 16)))
        outline = rng.uniform(0.6, 1, (len(turns), 1)) * np.column_stack([np.cos(turns), np.sin(turns)])
        outline[:, 0] *= rng.choice([0.25, 1, 1])
        alpha = np.zeros((side, side), np.uint8)
        cv2.fillPoly(alpha, [(side / 2 + (side / 2 - 2) * outline).astype(np.int32)], (255,), cv2.LINE_AA)
        path = self._path(self._px_per_s * _log_uniform(rng, 0.4, 2.5), 1.5)
        return _Layer(self._texture()[:side, :side].copy(), alpha.astype(np.float32) / 255, path)

    def _path(self, px_per_s: float, turning: float) -> np.ndarray:
        """A steady drift with sways, and sometimes a bounce or a late start."""
        rng, t_s = self._rng, np.arange(int(1000 * self._end_s) + 2)[:, None] / 1000
        usual = px_per_s * np.array([0.7, 0.7, 0.01 * turning, 0.001 * turning, 0.0007 * turning])
        rate = np.tile(rng.normal(size=5), (len(t_s), 1))
        for _ in range(2):
            hz = _log_uniform(rng, 0.3, 3)
            rate += rng.uniform(0, 0.6) * rng.normal(size=5) * np.sin(2 * np.pi * (hz * t_s + rng.random(5)))
        if rng.random() < 0.15:
            rate += (t_s > rng.uniform(0, self._end_s)) * rng.normal(size=5)
        if rng.random() < 0.15:
            rate *= ((t_s - rng.uniform(0.1, 0.4)) / _log_uniform(rng, 0.01, 0.2)).clip(0, 1)
        path = np.cumsum(rate * usual, 0) / 1000
        path -= path[int(rng.uniform(0.1, 0.7) * len(path))]
        path[:, 3:] = 0.5 * np.tanh(2 * path[:, 3:])
        return path + np.array([*rng.uniform(0.1, 0.9, 2) * self._size, rng.uniform(0, 7), rng.uniform(0, 0.3), 0])

    def _top_layer(self, uv: np.ndarray, t_s: float) -> np.ndarray:
        top = np.zeros(len(uv), np.int64)
        for index, layer in enumerate(self._layers):
            if layer.alpha is not None:
                back = cv2.invertAffineTransform(layer.image_from_layer(t_s))
                x, y = (uv @ back[:, :2].T + back[:, 2]).round().clip(0, len(layer.alpha) - 1).astype(int).T
                top[layer.alpha[y, x] > 0.5] = index
        return top

    def draw(self, t_s: float) -> np.ndarray:
        back = self._layers[0]
        image = cv2.warpAffine(
            back.luma, back.image_from_layer(t_s), self._size.tolist(), borderMode=cv2.BORDER_REFLECT
        )
        for layer in self._layers[1:]:
            assert layer.alpha is not None
            pose = layer.image_from_layer(t_s)
            corners = pose[:, :2] @ np.array([[0, 0, 1, 1], [0, 1, 0, 1]]) * len(layer.luma) + pose[:, 2:]
            low, high = (edge.clip(0, self._size).astype(int) for edge in (corners.min(1), corners.max(1) + 1))
            if (high > low).all():
                pose[:, 2] -= low
                luma, alpha = (
                    cv2.warpAffine(plane, pose, (high - low).tolist()) for plane in (layer.luma, layer.alpha)
                )
                box = image[low[1] : high[1], low[0] : high[0]]
                box += (alpha[..., None] if self._paints else alpha) * (luma - box)
        return image

    @property
    def _render_hz(self) -> int:
        return int(np.clip(2.5 * self._px_per_s, 300, 1000))

    def _event_stream(self) -> Iterator[Events]:
        rng = np.random.default_rng([self._seed, 2])
        sensor = EventSensor(_CAMERA, self._events, self._light, rng, tuple(self._size[::-1]))
        for t_s in np.arange(0, self._end_s, 1 / self._render_hz).tolist():
            yield sensor.see(to_ns(t_s), self.draw(t_s))

    def _frame_stream(self) -> Iterator[Frame]:
        rng, exposure_s = np.random.default_rng([self._seed, 3]), self._frames.exposure_ms / 1000
        samples = int(np.ceil(exposure_s * self._render_hz))
        offsets_s = exposure_s * ((np.arange(samples) + 0.5) / samples - 0.5)
        gamma = rng.choice([1, rng.uniform(1, GAMMA)])  # a real DAVIS gives nearly linear frames
        for t_s in np.arange(0, self._end_s - exposure_s, 1 / self._frames.rate_hz).tolist():
            radiance = np.mean([self.draw(t_s + offset_s) for offset_s in offsets_s], axis=0)
            image = 255 * (develop(radiance, self._frames, self._light, rng) / 255) ** gamma
            arrival_ns = to_ns(t_s + exposure_s / 2 + _FRAME_DELAY_S)
            yield Frame(_CAMERA, to_ns(t_s), image.round().astype(np.uint8), arrival_ns)


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
