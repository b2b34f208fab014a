"""What the transformer is told of a whole point, in both forms."""

import numpy as np

from mer_tracker_ros.tracking.mer.cloud import SEEN, Cloud
from mer_tracker_ros.tracking.mer.nodes import POINT_CUES
from mer_tracker_ros.tracking.mer.verdicts import LOGIT, OWN_VARIANCE, PERIOD_S

BASES = 11
SUMMARY_CUES = POINT_CUES + 10 + BASES * (BASES + 1) // 2
_PAIRS = np.triu_indices(BASES, 1)


def lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def summary(cues: np.ndarray, vectors: list[np.ndarray], pixel_m: np.ndarray) -> dict[str, np.ndarray]:
    """The transformer's inputs for whole points. It sees only lengths of and angles between the vectors, and answers
    with a weighted sum of them, so the choice of the world's axes changes nothing."""
    bases = np.zeros((len(cues), BASES, 3), np.float32)
    bases[:, : len(vectors)] = np.stack(vectors, 1) / pixel_m[:, None, None]
    sizes = lengths(bases)
    directions = bases / (sizes[..., None] + 0.5)
    angles = (directions @ directions.transpose(0, 2, 1))[:, _PAIRS[0], _PAIRS[1]]
    return {"bases": bases, "cues": np.hstack([cues, np.log1p(sizes), angles]).astype(np.float32)}


def outlook_cues(cloud: Cloud, verdict: np.ndarray) -> np.ndarray:
    """[N, 6]: how well the best views face the point, how sure they are of seeing it, and the last verdict."""
    is_there = cloud.presence > 0
    facing = np.sort(np.where(is_there, cloud.facing, -1), axis=1)[:, [-1, -min(2, is_there.shape[1])]]
    seen = np.where(is_there, cloud.nodes[..., SEEN], -8).max(1)
    return np.column_stack(
        [2 * facing, np.tanh(8 * facing[:, 0]), seen / 3, np.tanh(verdict[:, [LOGIT, OWN_VARIANCE]] / 4) * 2]
    )


def period_cue(dt_s: float) -> float:
    """Clipped to what training has shown."""
    return float(np.log(dt_s / PERIOD_S).clip(-0.5, 0.5))
