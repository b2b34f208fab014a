"""Errors that the user can act on. Anything else that is raised is a bug."""

from collections.abc import Sequence

_IDS_SHOWN = 5


class InputError(ValueError):
    """A file, message or setting cannot be used. The text is one line that names the cause."""


def some_ids(ids: Sequence[int]) -> str:
    """For a message: the first few."""
    return ", ".join(map(str, ids[:_IDS_SHOWN])) + (", ..." if ids[_IDS_SHOWN:] else "")
