"""Options that commands share, each spelt once."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.text.invalid import describe_invalid
from mer_tracker_ros.names import split_names

if TYPE_CHECKING:
    from mer_tracker_ros.io.recording import Inventory, Recording

QueriesOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="A table of id,t,x,y,z or id,t,camera,u,v. Without it the tracker chooses points."
    ),
]


@dataclasses.dataclass(frozen=True)
class RecordingOptions:
    path: Annotated[
        Path,
        typer.Argument(metavar="INPUT", help="A bag, a video, an event file, a folder of images, or a rig file."),
    ]
    rig: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A rig file that supplies or overrides calibration and topics.")
    ] = None
    cameras: Annotated[
        str | None, typer.Option(metavar="NAMES", help="Use only these cameras, such as rgb0,event1.")
    ] = None
    no_depth: Annotated[bool, typer.Option("--no-depth", help="Ignore depth images.")] = False
    frame: Annotated[
        str | None, typer.Option(metavar="NAME", help="The TF frame of 3D queries and tracks: odom, or else TF's root.")
    ] = None
    start: Annotated[float, typer.Option(metavar="S", help="Seconds to skip from the start of the recording.")] = 0.0
    duration: Annotated[float | None, typer.Option(metavar="S", help="Seconds to track.")] = None

    @property
    def camera_names(self) -> tuple[str, ...] | None:
        return None if self.cameras is None else split_names(self.cameras)

    def open(self) -> "Recording":
        return self.inventory().placed(self.frame)

    def inventory(self) -> "Inventory":
        from mer_tracker_ros.io.recording import take_inventory

        return take_inventory(self.path, self.rig, self.cameras, not self.no_depth, self.start, self.duration)


def with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer a parameter that is `RecordingOptions`, or a model such as `Config`, as one option per field."""
    parameters: list[inspect.Parameter] = []
    groups: dict[str, tuple[Callable[..., Any], list[str]]] = {}
    for parameter in inspect.signature(command).parameters.values():
        fields = [parameter]
        if parameter.annotation is RecordingOptions:
            fields = list(inspect.signature(RecordingOptions).parameters.values())
            groups[parameter.name] = RecordingOptions, [field.name for field in fields]
        elif inspect.isclass(model := parameter.annotation) and issubclass(model, BaseModel):
            fields = [_setting_option(name, field) for name, field in model.model_fields.items()]
            groups[parameter.name] = functools.partial(_validated, model), list(model.model_fields)
        parameters += [field.replace(kind=inspect.Parameter.KEYWORD_ONLY) for field in fields]

    @functools.wraps(command)
    def with_options(**values: Any) -> None:
        for name, (build, fields) in groups.items():
            values[name] = build(**{field: values.pop(field) for field in fields})
        command(**values)

    with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_options


def _setting_option(name: str, field: FieldInfo) -> inspect.Parameter:
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    option = typer.Option(help=field.description, metavar="|".join(choices) or None, rich_help_panel="Settings")
    annotation: Any = Annotated[str if choices else field.annotation, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=annotation)


def _validated(model: type[BaseModel], /, **settings: Any) -> BaseModel:
    try:
        return model(**settings)
    except ValidationError as error:
        key, _, problem = describe_invalid(error).partition(": ")
        raise InputError(f"--{key.replace('_', '-')}: {problem}" if problem else key) from None
