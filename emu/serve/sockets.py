"""The server's Unix sockets. No call here ever blocks on a client."""

import collections
import errno
import fcntl
import select
import socket
import struct
import termios
from collections.abc import Iterator
from typing import NamedTuple

from emu.base.errors import UsageError
from emu.serve.protocol import Counts, socket_address

_CREDENTIALS = struct.Struct("=iII")
_READ_BYTES = 512  # more than any message, so that one too long shows
_READS_PER_TURN = 64
_SEND_BUFFER_BYTES = 100_000
_MOST_BACKLOG = 4096
_MOST_UNREAD_ANSWERS = 32


class Sender(NamedTuple):
    """Who sent a control message, as the operating system vouches."""

    address: bytes
    pid: int
    uid: int


def _new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)


class ControlSocket:
    def __init__(self, name: str) -> None:
        address, self.socket = socket_address(name, "ctl"), _new_socket()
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
        for _ in range(_READS_PER_TURN):
            try:
                datagram, extras, _, address = self.socket.recvmsg(_READ_BYTES, socket.CMSG_SPACE(_CREDENTIALS.size))
            except BlockingIOError:
                return
            pid, uid, _ = _CREDENTIALS.unpack(extras[0][2])
            yield datagram, Sender(address or b"", pid, uid)

    def answer(self, datagram: bytes, address: bytes) -> None:
        """Unread answers fill a buffer that all clients share, so while there are any, each client has a ration."""
        if not any(fcntl.ioctl(self.socket, termios.TIOCOUTQ, bytes(4))):
            self._answers.clear()
        self._answers[address] += 1
        if self._answers[address] <= _MOST_UNREAD_ANSWERS:
            try:
                self.socket.sendto(datagram, address)
            except OSError:  # it has gone, or cannot be answered
                del self._answers[address]


class Channel:
    """The socket for one client's MADs. The operating system lets only that client send to it."""

    def __init__(self, own: bytes, peer: bytes, poller: select.epoll, counts: Counts) -> None:
        self._peer, self._poller, self._counts, self._socket = peer, poller, counts, _new_socket()
        self._backlog = collections.deque[bytes]()
        try:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
            self._socket.connect(peer)  # first, so that it is never open to others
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
        datagrams, read = [], self._socket.recv
        try:
            for _ in range(_READS_PER_TURN):
                datagrams.append(read(_READ_BYTES))
        except OSError:
            return datagrams
        return datagrams

    def send(self, datagram: bytes) -> None:
        if len(self._backlog) >= _MOST_BACKLOG:
            self._counts.overflowed += 1
        elif self._backlog:
            self._backlog.append(datagram)
        elif not self._try_send(datagram):
            self._backlog.append(datagram)
            self._poller.modify(self.descriptor, select.EPOLLIN | select.EPOLLOUT)

    def send_backlog(self) -> None:
        while self._backlog and self._try_send(self._backlog[0]):
            self._backlog.popleft()
        if not self._backlog:
            self._poller.modify(self.descriptor, select.EPOLLIN)

    def close(self) -> None:
        self._poller.unregister(self.descriptor)
        self._socket.close()

    def _try_send(self, datagram: bytes) -> bool:
        """False if it must be tried again. What is sent to a client that has gone just vanishes."""
        try:
            self._socket.send(datagram)
        except OSError as error:
            return error.errno not in (errno.EAGAIN, errno.ENOBUFS)
        return True
