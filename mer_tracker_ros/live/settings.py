"""What the nodes can be told, besides the tracker's own `Config`."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from mer_tracker_ros.config import Config
from mer_tracker_ros.errors import InputError


def causal(config: Config) -> Config:
    """The same settings, if they can run live."""
    if config.tracker == "gmae":
        raise InputError("the gmae tracker reads the future, so it cannot run live: use `mer-tracker track`")
    if config.preset != "realtime":
        raise InputError(
            f"preset {config.preset} reads the future, so it cannot run live: "
            f"leave it out here, or run `mer-tracker track BAG --preset {config.preset}`"
        )
    return config


class _Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class InputSettings(_Settings):
    rig: str = Field(default="", description="A rig file, which supplies or overrides calibration and topics.")
    cameras: str = Field(default="", description="Names, separated by commas. By default every camera that is found.")
    use_depth: bool = Field(default=True, description="Use depth that is registered to a camera.")
    frame: str = Field(default="", description="The tracks' frame. By default odom, or else the root of the TF tree.")
    max_backlog_ms: float = Field(default=100, ge=10, le=5000, description="Work that has waited this long is shed.")


class PointSettings(_Settings):
    queries: str = Field(default="", description="A table of points to track.")
    choose_points: bool = Field(default=True, description="Without queries, choose points and keep them topped up.")


class OutputSettings(_Settings):
    """These can be changed while the node runs."""

    target_id: int = Field(default=-1, ge=-1, description="The track that a controller follows; -1 for none.")
    target_part: bool = Field(default=False, description="Give the centre of that track's part, not the point.")
    target_frame: str = Field(default="", description="The frame to give the target in. By default the tracks'.")
    target_lead_ms: float = Field(default=0, ge=0, le=500, description="Predict the target this far ahead.")
    vins_layout: Literal["mono", "fusion"] = Field(default="mono", description="For VINS-Mono or VINS-Fusion.")
    debug_rate: float = Field(default=10, gt=0, le=60, description="Debug images per second and camera.")


class DisplaySettings(_Settings):
    display_rate: float = Field(default=15, gt=0, le=60, description="Point clouds and markers per second.")
    trail_s: float = Field(default=0.3, ge=0, le=5, description="Length of the markers' trails.")
    point_size_m: float = Field(default=0.008, gt=0, description="Diameter of the markers' points.")


class _BagSettings(_Settings):
    bag: str = Field(default="", description="The bag to play.")
    truth: str = Field(default="", description="A truth.npz to score the tracks against.")

    @property
    def bag_path(self) -> Path:
        if not self.bag:
            raise InputError("give the bag to play as the parameter bag")
        return Path(self.bag)


class ReplaySettings(_BagSettings):
    speed: float = Field(default=1, ge=0.01, le=100, description="Times real time, if the tracker keeps up.")
    loop: bool = Field(default=False, description="Play it over and over, and record nothing.")
    out: str = Field(default="tracks.mcap", description="Where the tracks are recorded: .mcap or .npz.")


class SimSettings(_Settings):
    rig: str = Field(default="", description="A rig file whose cameras are simulated; by default a ring of six.")
    sim_kind: str = Field(default="thrown", description="What moves: a kind of `mer-tracker simulate`.")
    sim_seed: int = Field(default=18, ge=0, description="Decides everything random.")
    sim_duration_s: float = Field(default=0.8, ge=0.05, le=10, description="Of the clip that is played over and over.")
    sim_width: int = Field(default=640, ge=16, description="Of every simulated image.")
    sim_height: int = Field(default=480, ge=16, description="Of every simulated image.")


class BenchmarkSettings(_BagSettings):
    passes: int = Field(default=10, ge=1, le=1000, description="How often the benchmark plays the bag.")


MODELS = InputSettings, PointSettings, OutputSettings, DisplaySettings, ReplaySettings, SimSettings, BenchmarkSettings
