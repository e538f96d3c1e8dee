"""The protocol of libumad2sim, the library that ibsim-run preloads in place of the kernel's umad devices.

A program sends control messages to the server's one datagram socket, `NAME:ctl`: to attach, to ask what sysfs would
say of its port, and to claim the port as a manager. Once it is attached as client N, its MADs travel between its own
socket `NAME:inPID` and the server's `NAME:outN`. No call here ever blocks on a client.
"""

import collections
import contextlib
import enum
import errno
import fcntl
import os
import select
import socket
import struct
import sys
import termios
from collections.abc import Iterator
from typing import NamedTuple

from emu.base.errors import PacketError, UsageError
from emu.fabric.model import End, Fabric
from emu.network.devices.agent import Agent
from emu.network.devices.hardware import DevicePort
from emu.wire import mad, port_info
from emu.wire.attributes import NodeInfo

BYTES_PASSED_ON = 224
"""How many bytes of a received MAD the library gives its program. It drops the rest, yet reports the full length."""

CONNECTION = struct.Struct("=III32s")
"""The process id, or in the reply the client's number; the QP; whether it is a manager; the node's name."""
MAD_MESSAGE = struct.Struct(">H2xH2xIII4xQ256s")
"""Destination and source LID, destination and source QP, status, length, MAD."""

_STATUS = slice(16, 20)
_STATUS_TIMED_OUT = 110  # ETIMEDOUT
_MAGIC = 0xDEADBEEF
_CONTROL = struct.Struct("=IIII64s")
"""The magic number, and then the fields of `Control`."""
_VENDOR = struct.Struct("=III4xQ")
"""Vendor, device, hardware revision, firmware version."""
_FIRMWARE_VERSION = 1
_LID_AND_STATE = struct.Struct("=HB")
_NODE_NAME_BYTES = 31  # the library cuts SIM_HOST to this

_MAX_SOCKET_NAME_BYTES = 90  # a socket's address holds 108, with the suffix and two NULs
_CREDENTIALS = struct.Struct("=iII")  # struct ucred: pid, uid, gid
_READ_BYTES = 512  # more than any message, so that a message that is too long is not cut to a valid size
_MAX_READS_IN_A_ROW = 64  # from one socket, so that one busy program cannot starve the others
_SEND_BUFFER_BYTES = 100_000
_MOST_BACKLOG = 4096  # MADs kept for a client that is not reading
_MOST_UNREAD_ANSWERS = 32  # for each client; see `ControlSocket.answer`


# Messages


class ControlType(enum.IntEnum):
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
    type: int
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

    def pack(self) -> bytes:
        return _CONTROL.pack(_MAGIC, *self)


def timed_out(message: bytes) -> bytes:
    """The message that hands a request back to its sender when no response has come."""
    return message[: _STATUS.start] + _STATUS_TIMED_OUT.to_bytes(4) + message[_STATUS.stop :]


def port_named(fabric: Fabric, field: bytes) -> End | None:
    """The port that SIM_HOST names, even if the library has cut the name short. None if the program names no node."""
    name = field.partition(b"\0")[0]
    if len(name) == _NODE_NAME_BYTES:
        fitting = [node for node in fabric.nodes.values() if os.fsencode(node.name).startswith(name)]
        if len(fitting) == 1:
            return fabric.end(fitting[0])
    return fabric.end(os.fsdecode(name)) if name else None


def name_for_client(port: DevicePort, asked: bytes) -> bytes:
    """The node's name for the reply to CONNECT. The library prints any name but the one that it asked for."""
    return (asked if asked[0] else os.fsencode(port.device.node.label))[:_NODE_NAME_BYTES]


def port_fact(agent: Agent, port: DevicePort, request: Control) -> bytes:
    """Answer a control request for something that a real host would read from sysfs."""

    def get(attribute: int, modifier: int = 0) -> bytes:
        return agent.getters[attribute](port, modifier, b"")

    node_info = NodeInfo.unpack(get(mad.NODE_INFO))
    match request.type:
        case ControlType.PORT:
            return _LID_AND_STATE.pack(port.lid, port.state)
        case ControlType.VENDOR:
            return _VENDOR.pack(node_info.vendor_id, node_info.device_id, node_info.revision, _FIRMWARE_VERSION)
        case ControlType.GID:
            return port_info.GID_PREFIX.read(port.info).to_bytes(8) + node_info.port_guid.to_bytes(8)
        case ControlType.GUID:
            return node_info.node_guid.to_bytes(8, sys.byteorder)
        case ControlType.NODE_INFO:
            # The library takes a port's GUID to be the node's plus the port number, and OpenSM needs the true one.
            node_info.node_guid = (node_info.port_guid - port.number) % (1 << 64)
            return node_info.pack()
        case ControlType.PORT_INFO:
            number = request.data[0]
            return get(mad.PORT_INFO, number if number in port.device.ports else 0)
        case ControlType.PARTITIONS:
            return get(mad.PKEY_TABLE)
    raise UsageError(f"there is no control request of type {request.type}")


# Sockets


def socket_address(name: str, suffix: str) -> bytes:
    """An address in the abstract namespace, with the closing NUL that the library counts as part of it."""
    base = os.fsencode(name)
    if len(base) > _MAX_SOCKET_NAME_BYTES or b"\0" in base:
        raise UsageError(f"a socket name has at most {_MAX_SOCKET_NAME_BYTES} bytes, and no NUL")
    return b"\0%s:%s\0" % (base, suffix.encode())


class Sender(NamedTuple):
    """Who sent a control message, as the operating system vouches."""

    address: bytes
    pid: int
    uid: int


def _new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)


class ControlSocket:
    def __init__(self, name: str) -> None:
        address = socket_address(name, "ctl")
        self.socket = _new_socket()
        self._answers = collections.Counter[bytes]()
        try:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            self.socket.bind(address)
        except OSError as error:
            self.socket.close()
            if error.errno != errno.EADDRINUSE:
                raise
            raise UsageError(
                f'the socket name "{name}" is in use by another simulator; stop it, or set IBSIM_SOCKNAME to another'
            ) from None

    def receive(self) -> Iterator[tuple[bytes, Sender]]:
        for _ in range(_MAX_READS_IN_A_ROW):
            try:
                datagram, extras, _, address = self.socket.recvmsg(_READ_BYTES, socket.CMSG_SPACE(_CREDENTIALS.size))
            except BlockingIOError:
                return
            pid, uid, _ = _CREDENTIALS.unpack(extras[0][2])
            yield datagram, Sender(address or b"", pid, uid)

    def answer(self, datagram: bytes, address: bytes) -> None:
        """Send the answer to a control request, unless the client may be leaving its answers unread.

        Unread answers fill a send buffer that all clients share. So each client gets at most `_MOST_UNREAD_ANSWERS`
        until that buffer is next empty.
        """
        if not any(fcntl.ioctl(self.socket, termios.TIOCOUTQ, bytes(4))):
            self._answers.clear()
        self._answers[address] += 1
        if self._answers[address] <= _MOST_UNREAD_ANSWERS:
            try:
                self.socket.sendto(datagram, address)
            except OSError:  # the client has gone, or has no room
                del self._answers[address]


class Channel:
    """The socket for one client's MADs. The operating system lets only that client send to it."""

    def __init__(self, own: bytes, peer: bytes, poller: select.epoll) -> None:
        self._peer = peer
        self._poller = poller
        self._socket = _new_socket()
        self._backlog = collections.deque[bytes]()
        try:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
            self._socket.connect(peer)  # before `bind`, so that no other process can ever send to this socket
            self._socket.bind(own)
        except OSError:
            self._socket.close()
            raise
        self.descriptor = self._socket.fileno()
        poller.register(self.descriptor, select.EPOLLIN)

    @property
    def peer_alive(self) -> bool:
        with _new_socket() as probe:
            return probe.connect_ex(self._peer) != errno.ECONNREFUSED

    def receive(self) -> list[bytes]:
        datagrams = []
        with contextlib.suppress(OSError):
            for _ in range(_MAX_READS_IN_A_ROW):
                datagrams.append(self._socket.recv(_READ_BYTES))
        return datagrams

    def send(self, datagram: bytes) -> bool:
        """Send a datagram now, or when the client has room. False if it is dropped, as too many wait already."""
        if len(self._backlog) >= _MOST_BACKLOG:
            return False
        if self._backlog:
            self._backlog.append(datagram)
        elif not self._try_send(datagram):
            self._backlog.append(datagram)
            self._poller.modify(self.descriptor, select.EPOLLIN | select.EPOLLOUT)
        return True

    def send_backlog(self) -> None:
        while self._backlog and self._try_send(self._backlog[0]):
            self._backlog.popleft()
        if not self._backlog:
            self._poller.modify(self.descriptor, select.EPOLLIN)

    def close(self) -> None:
        self._poller.unregister(self.descriptor)
        self._socket.close()

    def _try_send(self, datagram: bytes) -> bool:
        """False if the client has no room for the datagram yet. A datagram for a client that has gone is dropped."""
        try:
            self._socket.send(datagram)
        except OSError as error:
            return error.errno not in (errno.EAGAIN, errno.ENOBUFS)
        return True
