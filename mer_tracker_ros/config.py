"""Tracker settings. The command's options and the reference table come from this one model."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

MAX_POINTS = 16_384


class Config(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    rate: float = Field(default=150.0, ge=1, le=2000, description="Output ticks per second.")
    latency_ms: float = Field(
        default=10.0, ge=0, le=200, description="A sample uses only messages that arrived by this long after its time."
    )
    max_points: int = Field(
        default=256, ge=1, le=MAX_POINTS, description="How many points the tracker chooses when it has no queries."
    )
    self_calibration: Literal["on", "off"] = Field(
        default="on", description="Correct each camera's small turn and time offset while tracking."
    )
    preset: Literal["realtime"] = Field(
        default="realtime", description="realtime is causal and never revises a sample."
    )
