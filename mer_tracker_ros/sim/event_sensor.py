"""Event pixels: a low-pass filter on log brightness, two thresholds and a refractory time."""

import numpy as np

from mer_tracker_ros.jit import kernel
from mer_tracker_ros.messages import Events
from mer_tracker_ros.sim.spec import EventSpec

# Dark current, relative to white in full light: it flattens the response in the shadows.
DARK = 0.004
_PIXEL_BITS = 26


class EventSensor:
    def __init__(self, camera: str, spec: EventSpec, light: float, rng: np.random.Generator, shape: tuple) -> None:
        self._camera, self._spec, self._light, self._rng = camera, spec, np.float32(light), rng
        self._width, pixels = shape[1], shape[0] * shape[1]
        self._thresholds = (spec.threshold * np.exp(rng.normal(0, spec.mismatch, (2, pixels)))).astype(np.float32)
        self._hot = rng.integers(pixels, size=spec.hot_pixels)
        self._hot_hz = rng.uniform(200, 2000, spec.hot_pixels)
        self._lag = np.zeros(pixels, np.float32)
        # A sensor that has been running is anywhere between its thresholds.
        self._level = (self._thresholds.min(0) * rng.uniform(-0.5, 0.5, pixels)).astype(np.float32)
        self._blind_until_ns = np.zeros(pixels, np.int64)
        self._last: tuple[int, np.ndarray] | None = None

    def see(self, t_ns: int, luma: np.ndarray) -> Events:
        """The events since the last image, taking log brightness to have changed at a steady rate."""
        brightness = luma.ravel() * self._light + np.float32(DARK)
        log = np.log(brightness)
        start_ns, log_before = self._last or (t_ns, log)
        self._last = t_ns, log
        step_ns = t_ns - start_ns
        keys = np.empty(0, np.int64)
        if step_ns > 0:
            # Photoreceptor bandwidth grows about as the root of the light.
            step_over_tau = np.float32(2 * np.pi * self._spec.bandwidth_hz * step_ns * 1e-9)
            change = _low_pass(log, log_before, brightness, step_over_tau, self._lag)
            refractory_ns = 1e3 * self._spec.refractory_us
            keys = _fire(change, self._thresholds, self._level, self._blind_until_ns, start_ns, step_ns, refractory_ns)
            keys = np.sort(np.concatenate([keys, self._noise(step_ns)]))
        y, x = np.divmod((keys >> 1 & (1 << _PIXEL_BITS) - 1).astype(np.uint32), np.uint32(self._width))
        t = start_ns + (keys >> _PIXEL_BITS + 1)
        return Events(self._camera, t, x.astype(np.uint16), y.astype(np.uint16), (keys & 1).astype(np.uint8), t_ns)

    def _noise(self, step_ns: int) -> np.ndarray:
        rng, pixels = self._rng, len(self._lag)
        random = rng.integers(pixels, size=rng.poisson(self._spec.noise_hz / self._light * pixels * step_ns * 1e-9))
        hot = np.repeat(self._hot, rng.poisson(self._hot_hz * step_ns * 1e-9))
        codes = np.r_[2 * random + rng.integers(2, size=len(random)), 2 * hot + 1]
        return rng.integers(step_ns, size=len(codes)) << _PIXEL_BITS + 1 | codes


@kernel
def _low_pass(
    log: np.ndarray, log_before: np.ndarray, brightness: np.ndarray, step_over_tau: np.float32, lag: np.ndarray
) -> np.ndarray:
    """Change of the filtered signal. An implicit Euler step is stable, and lags a ramp by exactly tau."""
    change = np.empty_like(log)
    for n in range(len(log)):
        behind = lag[n] + log[n] - log_before[n]
        left = behind / (np.float32(1) + step_over_tau * np.sqrt(brightness[n]))
        lag[n] = left if abs(left) > np.float32(1e-6) else np.float32(0)
        change[n] = behind - lag[n]
    return change


@kernel
def _fire(
    change: np.ndarray,
    thresholds: np.ndarray,
    level: np.ndarray,
    blind_until_ns: np.ndarray,
    start_ns: int,
    step_ns: int,
    refractory_ns: float,
) -> np.ndarray:
    """Events as sortable keys: time into the step, pixel, polarity. Change during the refractory time is lost."""
    capacity = 0
    for n in range(len(change)):
        capacity += 2 + int(abs(change[n]) / min(thresholds[0, n], thresholds[1, n]))
    keys, count = np.empty(capacity, np.int64), 0
    for n in range(len(change)):
        if change[n] == 0:
            continue
        polarity, slope = int(change[n] > 0), change[n] / step_ns
        goal = thresholds[polarity, n] * (2 * polarity - 1)
        t = float(max(blind_until_ns[n] - start_ns, 0))
        while t < step_ns and abs(slope) * (step_ns - t) > abs(goal - level[n]):
            t += abs((goal - level[n]) / slope)
            keys[count] = min(int(t), step_ns - 1) << _PIXEL_BITS + 1 | n << 1 | polarity
            count += 1
            t += refractory_ns
            level[n], blind_until_ns[n] = 0, start_ns + int(t)
        level[n] += slope * max(step_ns - t, 0.0)
    return keys[:count]
