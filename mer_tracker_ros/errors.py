"""Errors that the user can act on. Anything else that is raised is a bug."""


class InputError(ValueError):
    """A file, message or setting cannot be used. The text is one line that names the cause."""
