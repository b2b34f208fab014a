"""Small YAML files as people and other tools save them."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from mer_tracker_ros.errors import InputError

_MAX_BYTES = 1_000_000


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text for the models to read, so that a camera may be called `no` or `007`."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def construct_sequence(self, node: yaml.SequenceNode, deep: bool = False) -> list[Any]:
        """[0,25, 1] would pass for three numbers. A list that never spaces its commas is taken as it is."""
        gaps = [
            (after.start_mark.index - before.end_mark.index, before, after) for before, after in pairwise(node.value)
        ]
        for gap, before, after in gaps:
            joined = f"{before.value},{after.value}" if isinstance(before, yaml.ScalarNode) else ""
            if gap == 1 and re.fullmatch(r"-?\d+,\d*[1-9]\d*", joined) and any(other > 1 for other, *_ in gaps):
                problem = f"write {joined} with a decimal point, or with a space after the comma"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=before.start_mark)
        return super().construct_sequence(node, deep)


def read_small_text(path: Path) -> str:
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is over {_MAX_BYTES} bytes, too large for a rig file or a calibration")
    try:
        return path.read_text(encoding="utf-8-sig").replace("\N{NO-BREAK SPACE}", " ")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not text in UTF-8") from None


def read_yaml(path: Path) -> Any:
    """Lists, mappings and text."""
    text = re.sub(r"^%YAML.*", "", read_small_text(path), flags=re.MULTILINE)  # OpenCV's first line is not YAML
    try:
        return yaml.load(text.expandtabs(2), _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " (the file has tabs; indent with spaces alone)" if "\t" in text else ""
        raise InputError(f"{path}{line}: {error.problem}{hint}") from None
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{path} is not YAML text in UTF-8") from None
