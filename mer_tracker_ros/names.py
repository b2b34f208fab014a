"""Lists of names, as people type them."""


def split_names(text: str) -> tuple[str, ...]:
    """By commas. A camera may also be written as its namespace, with slashes around it."""
    return tuple(filter(None, (name.strip().strip("/") for name in text.split(","))))
