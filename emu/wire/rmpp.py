"""The segments of a management message that is longer than one MAD (RMPP), and their acknowledgements."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from emu.wire.mad import CLASS_ADMINISTRATION, CLASS_AT, MAD_BYTES, METHOD_AT, RESPONSE_BIT, with_method

DATA = 1
ACKNOWLEDGEMENT = 2
ACTIVE = 0x01
FIRST = 0x02
LAST = 0x04

CLASSES_WITH_OUI = range(0x30, 0x50)
OUI = slice(37, 40)

_HEADER = struct.Struct(">BBBBII")
_HEADER_AT = 24
_FLAGS_AT = 26
PAYLOAD_AT = 36
_DATA_AT = {CLASS_ADMINISTRATION: 56, 0x06: 64, 0x10: 64, 0x12: 64, **dict.fromkeys(CLASSES_WITH_OUI, 40)}
"""Where the data starts, for each class that uses RMPP. Every segment repeats the headers before the data."""


class Header(NamedTuple):
    version: int
    type: int
    flags: int
    status: int
    segment: int
    length_or_window: int
    """The first segment gives the length of the whole payload, and the last segment the length of its own. An
    acknowledgement gives the number of the last segment that may now be sent."""


def is_active(mad: bytes) -> bool:
    """Tell whether the RMPP Active flag is set: in a segment, or in a whole message that is to be sent by RMPP."""
    return mad[CLASS_AT] in _DATA_AT and len(mad) >= PAYLOAD_AT and bool(mad[_FLAGS_AT] & ACTIVE)


def read_header(segment: bytes) -> Header:
    return Header._make(_HEADER.unpack_from(segment, _HEADER_AT))


def split(message: bytes) -> list[bytes]:
    data_at = _DATA_AT[message[CLASS_AT]]
    start = message[:data_at].ljust(data_at, b"\0")
    room = MAD_BYTES - data_at
    parts = [message[at : at + room] for at in range(data_at, len(message), room)] or [b""]
    segments = []
    for number, part in enumerate(parts, 1):
        flags = ACTIVE | FIRST * (number == 1) | LAST * (number == len(parts))
        # The parts whose length this segment states. A middle segment states none.
        covered = parts if flags & FIRST else [part] if flags & LAST else []
        length = sum(data_at - PAYLOAD_AT + len(data) for data in covered)
        segments.append(with_header(start + part, Header(1, DATA, flags, 0, number, length)))
    return segments


def join(segments: Sequence[bytes]) -> bytes:
    """Put the message together, under the header of its first segment."""
    data_at = _DATA_AT[segments[0][CLASS_AT]]
    last_bytes = PAYLOAD_AT + read_header(segments[-1]).length_or_window
    whole = [*segments[:-1], segments[-1][:last_bytes]]
    return segments[0][:data_at] + b"".join(segment[data_at:] for segment in whole)


def acknowledgement(segment: bytes, received: int, window_end: int) -> bytes:
    start = with_method(segment[: _DATA_AT[segment[CLASS_AT]]], segment[METHOD_AT] ^ RESPONSE_BIT)
    return with_header(start, Header(1, ACKNOWLEDGEMENT, ACTIVE, 0, received, window_end))


def with_header(mad: bytes, header: Header) -> bytes:
    return (mad[:_HEADER_AT] + _HEADER.pack(*header) + mad[PAYLOAD_AT:]).ljust(MAD_BYTES, b"\0")
