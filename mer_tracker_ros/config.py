"""Tracker settings. The command's options and the reference table come from this one model."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

MAX_POINTS = 16_384
MAX_COORDINATE = 1e9


class Config(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    rate: float = Field(default=150.0, ge=1, le=2000, description="Output ticks per second.")
    latency_ms: float = Field(
        default=10.0, ge=0, le=200, description="A sample uses only messages that arrived by this long after its time."
    )
    max_points: int = Field(
        default=256, ge=1, le=MAX_POINTS, description="How many points the tracker chooses when it has no queries."
    )
    self_calibration: bool = Field(
        default=True, description="Correct each camera's small turn and time offset while tracking."
    )
    preset: Literal["realtime", "accurate"] = Field(
        default="realtime",
        description="realtime is causal and never revises a sample; accurate smooths with what follows.",
    )
    matcher: Literal["classic", "blinktrack"] = Field(
        default="classic", description="classic correlates patches; blinktrack is learned."
    )
    weights: str = Field(default="", description="A folder from mer-tracker train, in place of the shipped networks.")
    fusion: Literal["auto", "geometric", "mer", "mer-alone"] = Field(
        default="auto",
        description="In 3D, mer refines the geometric tracks with MER-Tracker; auto does so with the accurate preset.",
    )
    fusion_weights: str = Field(default="", description="An adapter or folder from mer-tracker train --method mer.")
    follow: Literal["both", "events", "frames"] = Field(
        default="both", description="In 2D, what follows a point after the frame that gives its first look."
    )
    tracker: Literal["filter", "gmae"] = Field(
        default="filter", description="gmae is Video-GMAE: offline, in 2D, for one frame camera. It needs torch."
    )
    gmae: Literal["refined", "zero-shot", "readout"] = Field(
        default="refined", description="How that tracker follows points: refined fits its Gaussians to each clip first."
    )

    @property
    def learned_weights(self) -> str | None:
        """None unless a learned matcher is chosen."""
        return self.weights if self.matcher == "blinktrack" else None

    @property
    def learns_fusion(self) -> bool:
        return self.preset == "accurate" if self.fusion == "auto" else self.fusion != "geometric"

    @model_validator(mode="after")
    def _weights_are_used(self) -> "Config":
        if self.weights and self.learned_weights is None and self.tracker != "gmae":
            raise ValueError("weights are for a learned matcher; also set matcher to blinktrack, or tracker to gmae")
        if self.tracker != "gmae" and self.gmae != "refined":
            raise ValueError(f"{self.gmae} is a mode of the gmae tracker; also set tracker to gmae")
        if self.tracker == "gmae" and (self.matcher != "classic" or self.follow == "events"):
            raise ValueError("the gmae tracker uses neither a matcher nor events")
        if self.fusion_weights and not self.learns_fusion:
            raise ValueError("fusion_weights are for the learned fusion; also set fusion to mer")
        return self
