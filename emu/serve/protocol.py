"""The messages and socket names of libumad2sim, the library that stands between a program and a simulator."""

import enum
import os
import struct
from typing import NamedTuple

import attrs

from emu.base.errors import PacketError, UsageError
from emu.wire import mad

# JOINED protocol.py
_STATUS_TIMED_OUT = 110
_MAGIC = 0xDEADBEEF
_CONTROL = struct.Struct("=IIII64s")
_MAX_NAME_BYTES = 90  # a socket's address holds 108, with the suffix and two NULs

BYTES_PASSED_ON = 224
"""Of a MAD that the library receives. It drops the rest, though it tells its program the full length."""

CONNECTION = struct.Struct("=III32s")
"""The process id, or in the reply the client's; the QP; whether it is a manager; the node."""
VENDOR = struct.Struct("=III4xQ")
"""Vendor, device, hardware revision, firmware version."""
LID_AND_STATE = struct.Struct("=HB")
MAD_MESSAGE = struct.Struct(">H2xH2xIII4xQ256s")
"""Destination and source LID, destination and source QP, status, length, MAD."""
_STATUS = slice(16, 20)


class Ask(enum.IntEnum):
    ERROR = 0
    CONNECT = 1
    DISCONNECT = 2
    PORT = 3
    VENDOR = 4
    GID = 5
    GUID = 6
    NODE_INFO = 7
    PORT_INFO = 8
    SET_MANAGER = 9
    PARTITIONS = 10


class Control(NamedTuple):
    client: int
    ask: int
    length: int
    data: bytes

    @classmethod
    def unpack(cls, datagram: bytes) -> "Control":
        if len(datagram) != _CONTROL.size:
            raise PacketError(f"a control message has {_CONTROL.size} bytes, not {len(datagram)}")
        magic, *fields = _CONTROL.unpack(datagram)
        if magic != _MAGIC:
            raise PacketError(f"a control message starts with {_MAGIC:#x}, not {magic:#x}")
        return cls(*fields)

    @property
    def port_number(self) -> int:
        """Of a request for PortInfo."""
        return self.data[0]

    @property
    def claims_manager(self) -> bool:
        """Of a request to be the manager, or to stop."""
        return any(self.data[:4])

    def pack(self) -> bytes:
        return _CONTROL.pack(_MAGIC, *self)


def timed_out(message: bytes) -> bytes:
    """A request, as it goes back to its sender when no response has come."""
    return message[: _STATUS.start] + _STATUS_TIMED_OUT.to_bytes(4) + message[_STATUS.stop :]


def socket_address(name: str, suffix: str) -> bytes:
    """In the abstract namespace, and with the closing NUL that the library counts as part of it."""
    base = os.fsencode(name)
    if len(base) > _MAX_NAME_BYTES or b"\0" in base:
        raise UsageError(f"a socket name has at most {_MAX_NAME_BYTES} bytes, and no NUL")
    return b"\0%s:%s\0" % (base, suffix.encode())


# JOINED counts.py
# JOINED What a server has seen.
@attrs.define(kw_only=True)
class Counts:
    clients: int = 0
    """Programs that have attached."""
    refused: int = 0
    """Control requests that were turned down, such as those of other users."""
    malformed: int = 0
    mads_received: int = 0
    """From programs."""
    smps_sent: int = 0
    """Gets and Sets that programs put on the wire, resends included."""
    resent: int = 0
    """By emu in the kernel's place, or by the program itself."""
    timed_out: int = 0
    """Requests that got no answer to any send."""
    overflowed: int = 0
    """MADs dropped because their program had stopped reading."""


# JOINED resending.py
# JOINED How often the kernel would resend a program's request.
# JOINED
# JOINED On a real host each request says so itself, but libumad2sim does not pass that on. So emu goes by the program's
_USUAL_RETRIES = 3
_RETRY_BY_THEMSELVES = frozenset((
    "ibaddr", "ibccconfig", "ibccquery", "ibping", "ibportstate", "ibroute", "ibsysstat", "ibtracert", "perfquery",
    "saquery", "sminfo", "smpdump", "smpquery", "vendstat",
))  # fmt: skip
"""They ask the kernel for no resends. Those that use libibmad's calls try three times themselves."""
_DISCOVER_FIRST = frozenset(("dump_fts", "iblinkinfo", "ibnetdiscover", "ibqueryerrors"))
"""They ask for resends while they discover the fabric, and for none afterwards."""
_DISCOVERED = frozenset((mad.NODE_DESCRIPTION, mad.NODE_INFO, mad.SWITCH_INFO, mad.PORT_INFO, mad.VENDOR_PORT_INFO))


@attrs.frozen
class Resends:
    retries: int | None
    """For every program. None gives each what it is known to ask for."""
    timeout_ns: int
    full_timeouts: bool
    """Whether to wait out the timeout even when the emulator knows that the packet is lost."""

    def retries_for(self, program: str, request: bytes) -> int:
        if self.retries is not None:
            return self.retries
        if program in _DISCOVER_FIRST:
            discovers = request[mad.CLASS_AT] == mad.CLASS_DIRECTED and mad.attribute_of(request) in _DISCOVERED
            return _USUAL_RETRIES * discovers
        return 0 if program in _RETRY_BY_THEMSELVES else _USUAL_RETRIES
