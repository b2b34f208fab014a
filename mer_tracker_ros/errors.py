"""Errors that the user can act on. Anything else that is raised is a bug."""

from collections.abc import Sequence

_IDS_SHOWN = 5


class InputError(ValueError):
    """A file, message or setting cannot be used. The text is one line that names the cause."""


def missing_extra(what: str, extra: str) -> InputError:
    """The command names a folder: on PyPI the package's name is nobody's, or a stranger's."""
    return InputError(f"{what} needs the {extra} extra: run pip install '.[{extra}]' in the mer_tracker_ros repository")


def some_ids(ids: Sequence[int]) -> str:
    """For a message: the first few."""
    return ", ".join(map(str, ids[:_IDS_SHOWN])) + (", ..." if ids[_IDS_SHOWN:] else "")
