"""Query tables: `id,t,x,y,z` in metres, or `id,t,camera,u,v` in raw pixels. One table may hold both kinds."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path

from mer_tracker_ros.config import MAX_COORDINATE
from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.text.tables import Row, Table, seconds_text
from mer_tracker_ros.messages import Query

MAX_QUERIES = 1_000_000
_FORMULA = re.compile(r"^[-+=@'\t\r]")  # an apostrophe in front keeps such a name text in a spreadsheet
_POINT_COLUMNS = ("x", "y", "z")
_PIXEL_COLUMNS = ("camera", "u", "v")


def read_queries(path: str | Path) -> list[Query]:
    queries: list[Query] = []
    line_of_id: dict[int, int] = {}
    for row in Table(Path(path), [("id", "t", *_POINT_COLUMNS), ("id", "t", *_PIXEL_COLUMNS)]):
        query = _query(row)
        if line_of_id.setdefault(query.id, row.line) != row.line:
            raise row.error(f"id {query.id} is already on line {line_of_id[query.id]}")
        if len(queries) == MAX_QUERIES:
            raise row.error(f"a table may hold at most {MAX_QUERIES} queries")
        queries.append(query)
    if not queries:
        raise InputError(f"{path} has no queries under its header")
    return queries


def write_queries(path: str | Path, queries: Iterable[Query]) -> None:
    queries = list(queries)
    has_pixels = any(query.camera is not None for query in queries)
    has_points = any(query.camera is None for query in queries) or not queries
    columns = ["id", "t", *(_POINT_COLUMNS if has_points else ()), *(_PIXEL_COLUMNS if has_pixels else ())]
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        for query in queries:
            row: dict[str, object] = {"id": query.id, "t": seconds_text(query.t_ns)}
            position = [float(coordinate) for coordinate in query.position]
            if query.camera is None:
                row.update(zip(_POINT_COLUMNS, position, strict=True))
            else:
                row.update(zip(_PIXEL_COLUMNS, [_FORMULA.sub(r"'\g<0>", query.camera), *position], strict=True))
            writer.writerow(row)


def _query(row: Row) -> Query:
    is_point = any(map(row.text, _POINT_COLUMNS))
    is_pixel = bool(row.text("u") or row.text("v"))
    query_id, t_ns = row.integer("id"), row.seconds_as_ns("t")
    if is_point == is_pixel:
        raise row.error("fill in either x, y and z, or camera, u and v")
    if is_pixel and not row.text("camera"):
        raise row.error("camera is empty")
    position = tuple(float(row.number(column)) for column in ("uv" if is_pixel else "xyz"))
    if max(map(abs, position)) > MAX_COORDINATE:
        raise row.error(f"the position {position} is out of range")
    return Query(query_id, t_ns, position, row.text("camera").removeprefix("'") if is_pixel else None)
