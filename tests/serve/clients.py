"""A client that speaks the socket protocol byte by byte, and helpers for the real programs."""

import contextlib
import itertools
import re
import struct

import trio

import emu
from emu.wire import mad

TREE = "fattree:radix=4,levels=2"
CONNECT, DISCONNECT, NODE_INFO, PORT_INFO, SET_MANAGER = 1, 2, 7, 8, 9

_SERIALS = itertools.count(1)


@contextlib.asynccontextmanager
async def served(emulator, fabric=TREE, *, manager=False, options=None, **keywords):
    async with emulator.run(fabric, manager=manager, **options or {}) as net:
        if manager:
            await net.settle()
        async with emu.serving(net, **keywords) as server:
            yield net, server


class RawClient:
    def __init__(self, server):
        self._name, self._pid, self.number = server.name, next(_SERIALS), 0
        self.control, self.data = (trio.socket.socket(trio.socket.AF_UNIX, trio.socket.SOCK_DGRAM) for _ in range(2))

    async def __aenter__(self):
        await self.control.bind(self.address(f"ctl{self._pid}"))
        await self.data.bind(self.address(f"in{self._pid}"))
        await self.control.connect(self.address("ctl"))
        return self

    async def __aexit__(self, *_):
        self.die()

    def die(self):
        self.control.close()
        self.data.close()

    def address(self, suffix):
        return f"\0{self._name}:{suffix}\0".encode()

    def control_message(self, kind, data=b""):
        return struct.pack("=IIII64s", 0xDEADBEEF, self.number, kind, len(data), data)

    async def ask(self, kind, data=b""):
        """The data of the answer, or None for a refusal."""
        await self.control.send(self.control_message(kind, data))
        with trio.fail_after(30):
            answer = await self.control.recv(100)
        return answer[16:] if struct.unpack_from("=I", answer, 8)[0] else None

    async def attach(self, node="", manager=False):
        answer = await self.ask(CONNECT, struct.pack("=III32s", self._pid, 0, manager, node.encode()[:31]))
        if answer is not None:
            self.number = struct.unpack_from("=I", answer)[0]
            await self.data.connect(self.address(f"out{self.number}"))
        return answer and answer[12:44].rstrip(b"\0").decode()

    async def send(self, packet, lid=0xFFFF):
        await self.data.send(struct.pack(">H2xH2xIII4xQ", lid, 0, 0, 0, 0, 256) + packet)

    async def receive(self):
        """The status, the source LID and the MAD."""
        with trio.fail_after(30):
            message = await self.data.recv(1000)
        assert len(message) == 288
        return int.from_bytes(message[16:20]), int.from_bytes(message[4:6]), message[32:]

    async def get(self, attribute, path, tid=1, modifier=0):
        await self.send(directed_get(attribute, path, tid, modifier))
        status, _, packet = await self.receive()
        return status, packet


@contextlib.asynccontextmanager
async def attached(server, node="", manager=False):
    async with RawClient(server) as client:
        assert await client.attach(node, manager)
        yield client


def directed_get(attribute, path, tid=1, modifier=0):
    return mad.directed_request(mad.GET, attribute, modifier, b"", bytes(path), tid)


async def until(condition, timeout_s=60):
    with trio.fail_after(timeout_s):
        while not condition():
            await trio.sleep(0.02)


def lid_of(net, name):
    return net._emulation.network.port(name).lid


async def output_of(server, *command, at=None):
    done = await server.run(*command, at=at)
    assert done.returncode == 0, done.stderr + done.stdout
    return done.stdout


async def fields_of(server, *command, at=None):
    """The `Name:....value` lines of a tool. Of two with one name, the first counts."""
    pairs = re.findall(r"^\s*(\w+):?\.{2,}(.*)$", await output_of(server, *command, at=at), re.MULTILINE)
    return dict(reversed(pairs))
