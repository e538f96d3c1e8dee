"""emu's end of the link to one process. The other end, and the same layouts, are in `library/link.c`."""

import contextlib
import enum
import socket
import struct
from typing import NamedTuple

NEVER = (1 << 63) - 1

NUMBER = struct.Struct("=i")
TIME = struct.Struct("=q")
KILL = struct.Struct("=ii")
"""The process, or minus the group; the signal."""
WAIT = struct.Struct("=qIHH")
"""The deadline; the MADs that are still unread; whether any thread ran in this turn; whether any polls descriptors."""

_FRAME = struct.Struct("=IIQ")
_MESSAGE = struct.Struct("=II")
_MAIL = struct.Struct("=IIII")
_WORD = struct.Struct("=Q")
_CREDENTIALS = struct.Struct("=iII")
_CHUNK_BYTES = 1 << 16


class Call(enum.IntEnum):
    WAIT = 1
    FLUSH = 2
    FAIL = 3
    PID = 4
    KILL = 5
    ALARM = 6
    LOG = 7
    PORT = 8
    REGISTER = 9
    UNREGISTER = 10
    CLAIM = 11


class Frame(NamedTuple):
    sends: list[bytes]
    call: int
    request: bytes
    has_forked: bool
    peak_memory_bytes: int


class Link:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        self.pid: int = _CREDENTIALS.unpack(credentials)[0]

    def receive(self) -> Frame | None:
        """Call it when the connection is readable. None means that the process has gone."""
        try:
            data = self.connection.recv(_CHUNK_BYTES)
            size, has_forked, peak_memory_kb = _FRAME.unpack_from(data)
            while len(data) < size:
                if not (more := self.connection.recv(size - len(data), socket.MSG_WAITALL)):
                    return None
                data += more
        except (ConnectionError, struct.error):
            return None
        sends: list[bytes] = []
        at = _FRAME.size
        while True:
            kind, length = _MESSAGE.unpack_from(data, at)
            at += _MESSAGE.size
            if kind:
                return Frame(sends, kind, data[at : at + length], has_forked, peak_memory_kb << 10)
            sends.append(data[at : at + length])
            at += length + -length % 8

    def answer(self, data: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # the next `receive` will tell
            self.connection.sendall(_WORD.pack(_WORD.size + len(data)) + data, socket.MSG_NOSIGNAL)


def pack_mail(agent: int, status: int, source_lid: int, message: bytes) -> bytes:
    return _MAIL.pack(agent, status, source_lid, len(message)) + message + bytes(-len(message) % 8)


def pack_turn(signals: int, mail: list[bytes]) -> bytes:
    """The answer to a WAIT. Bit 0 of `signals` is signal 1."""
    return _WORD.pack(signals) + b"".join(mail)
