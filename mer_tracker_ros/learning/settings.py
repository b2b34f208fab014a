"""What decides the result of a training run. Importing this needs no torch."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator


class TrainSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    method: Literal["blinktrack", "mer", "gmae"] = Field(default="blinktrack", description="What to train.")
    size: Literal["small", "paper"] = Field(
        default="small", description="small is the shipped size; paper needs a GPU."
    )
    seed: int = Field(default=0, ge=0, lt=2**63, description="Decides the first weights and the order of the data.")
    episodes: int = Field(default=1000, ge=1, description="Of the longest stage; the others are in proportion.")
    stages: str = Field(default="", description="Train only these stages, such as image. By default all.")
    batch: int = Field(default=64, ge=1, le=65_536, description="Points per step and process; for gmae, frames.")
    learning_rate: float = Field(default=0.004, gt=0, le=1, description="At its peak.")
    clips: int = Field(default=288, ge=1, le=100_000, description="Simulated clips; the processes share them out.")
    clip_width: int = Field(default=320, ge=64, le=1280, description="In pixels; the height is three quarters of it.")
    scenes: int = Field(default=48, ge=1, le=100_000, description="For mer, in place of clips: simulated 3D scenes.")
    variants: int = Field(default=3, ge=1, le=100, description="For mer: runs of each scene, with other points.")
    adapt_to: str = Field(default="", description="For mer: a rig file or recording to train a small adapter for.")
    videos: list[str] = Field(
        default=[], description="For gmae: a video, folder or bag to pretrain on. Give it once for each."
    )
    residuals: Literal["both", "position", "colour", "none"] = Field(
        default="both", description="For gmae: what may change from frame to frame."
    )

    @model_validator(mode="after")
    def _videos_are_used(self) -> "TrainSettings":
        if self.method != "gmae" and (self.videos or self.residuals != "both"):
            raise ValueError("videos and residuals are for Video-GMAE; also set method to gmae")
        return self

    @model_validator(mode="after")
    def _adapts_what_is_shipped(self) -> "TrainSettings":
        if self.adapt_to and (self.method, self.size) != ("mer", "small"):
            raise ValueError("an adapter is for the shipped MER-Tracker; set method to mer and size to small")
        return self
