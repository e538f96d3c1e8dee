"""Chrome's Trace Event Format, which Perfetto opens: one JSON object that holds a list of events."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from emu.base.version import VERSION

SCHEMA = 1
OPENING = (
    f'{{"displayTimeUnit":"ns","otherData":{{"emu":"{VERSION}","schema":{SCHEMA}}},"traceEvents":[\n'
    '{"ph":"M","name":"process_name","pid":1,"tid":1,"args":{"name":"Events"}}'
).encode()
CLOSING = b"\n]}\n"

_encode = json.JSONEncoder(separators=(",", ":"), default=str).encode


class Track(NamedTuple):
    """A row (the format's thread) in a group of rows (its process). Spans on a row may nest, but not partly overlap."""

    group: int
    row: int


EVENTS = Track(1, 1)


def group_name(track: Track, name: str) -> bytes:
    return _event("M", "process_name", track, args={"name": name})


def row_name(track: Track, name: str) -> bytes:
    return _event("M", "thread_name", track, args={"name": name})


def span(track: Track, kind: str, name: str, start_ns: int, end_ns: int, details: Mapping[str, Any]) -> bytes:
    return _event("X", name, track, cat=kind, ts=start_ns / 1000, dur=(end_ns - start_ns) / 1000, args=details)


def instant(track: Track, kind: str, name: str, time_ns: int, details: Mapping[str, Any]) -> bytes:
    return _event("i", name, track, cat=kind, ts=time_ns / 1000, s="t", args=details)


def _event(phase: str, name: str, track: Track, **more: Any) -> bytes:
    return b",\n" + _encode({"ph": phase, "name": name, "pid": track.group, "tid": track.row, **more}).encode()
