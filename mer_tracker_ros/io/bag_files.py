"""The records of a rosbag2 folder or file, or of a ROS 1 bag."""

import logging
import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from rosbags import rosbag1, rosbag2

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.ros_types import RENAMED_TYPES, typestore

logger = logging.getLogger(__name__)

_STORAGE_SUFFIXES = (".mcap", ".db3")
_MAX_SKIPPED_RECORDS = 200


class Record(NamedTuple):
    topic: str
    record_ns: int
    message: Any


def is_bag(path: Path) -> bool:
    if path.is_dir():
        return (path / "metadata.yaml").exists() or bool(_storage_files(path))
    return path.suffix in (*_STORAGE_SUFFIXES, ".bag")


def bag_parts(path: Path) -> list[Path]:
    """What to open, in order. Storage files describe themselves, so a folder's metadata is barely needed."""
    if not path.is_dir():
        return [path]
    if not (path / "metadata.yaml").exists():
        logger.warning(f"{path} has no metadata.yaml; reading the storage files that are there")
        return _storage_files(path)
    with _reported(path / "metadata.yaml"):
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        metadata = yaml.load((path / "metadata.yaml").read_bytes(), loader)["rosbag2_bagfile_information"]
        if (metadata.get("compression_mode") or "none").lower() != "none":
            return [path]
        return [path / Path(name).name for name in metadata["relative_file_paths"]]


class BagFiles:
    """An open bag. `types` holds only the topics that have messages."""

    def __init__(self, parts: list[Path]) -> None:
        self._readers: list[tuple[Path, Any]] = []
        self.types: dict[str, str] = {}
        with ExitStack() as stack:
            for part in parts:
                with _reported(part):
                    reader = stack.enter_context((rosbag1 if part.suffix == ".bag" else rosbag2).Reader(part))
                if reader.message_count:
                    self._readers.append((part, reader))
            self.close = stack.pop_all().close
        for _, reader in self._readers:
            self.types |= {c.topic: RENAMED_TYPES.get(c.msgtype, c.msgtype) for c in reader.connections if c.msgcount}
        self.first_record_ns: int = min((reader.start_time for _, reader in self._readers), default=0)
        self.last_record_ns: int = max((reader.end_time - 1 for _, reader in self._readers), default=0)

    def records(
        self, topics: Collection[str], start_ns: int | None = None, stop_ns: int | None = None
    ) -> Iterator[Record]:
        """In order of record time. Arrays in the messages are views of the bytes that were read."""
        store = typestore()
        for part, reader in self._readers:
            connections = [connection for connection in reader.connections if connection.topic in topics]
            if not connections:  # to rosbags, none means all
                continue
            with _reported(part):
                for connection, record_ns, data in reader.messages(connections, start_ns, stop_ns):
                    message_type = self.types[connection.topic]
                    cdr = store.ros1_to_cdr(data, message_type) if part.suffix == ".bag" else memoryview(data)
                    yield Record(connection.topic, record_ns, store.deserialize_cdr(cdr, message_type))

    def first_records(self, topics: Collection[str], start_ns: int | None = None) -> dict[str, Record]:
        """Each topic's first record from `start_ns` on, if it has one."""
        firsts: dict[str, Record] = {}
        while wanted := set(topics) - set(firsts):
            count_before = len(firsts)
            for count, record in enumerate(self.records(wanted, start_ns)):
                firsts.setdefault(record.topic, record)
                start_ns = record.record_ns
                if len(firsts) == len(topics) or count > _MAX_SKIPPED_RECORDS:
                    break  # asking for only the missing topics lets the bag's index skip ahead
            if len(firsts) == count_before:
                break
        return firsts


def _storage_files(folder: Path) -> list[Path]:
    files = [file for file in folder.iterdir() if file.suffix in _STORAGE_SUFFIXES]
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name))


@contextmanager
def _reported(path: Path) -> Iterator[None]:
    """A damaged bag makes the libraries under rosbags raise errors of many kinds."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"{path} is damaged, cut short or not a bag: {cause}") from error
