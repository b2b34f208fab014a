"""pydantic's reports as one line."""

from pydantic import ValidationError


def describe_invalid(error: ValidationError) -> str:
    """The first fault, after the key that has it."""
    fault = error.errors()[0]
    problem = fault["msg"].removeprefix("Value error, ")
    if fault["type"] != "value_error" and isinstance(fault["input"], str | int | float):
        problem += f", not {fault['input']!r}"
    key = ".".join(map(str, fault["loc"]))
    return f"{key}: {problem}" if key else problem
