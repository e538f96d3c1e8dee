"""The calls of `Subnet` that change how a node answers its SMPs: slowly, or by a program of the user's own."""

import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

import attrs
import trio

from emu.base.crashes import blaming
from emu.base.errors import UsageError
from emu.fabric.model import Node, NodeRef
from emu.network.devices.hardware import Arrival
from emu.network.devices.switch import Switch
from emu.network.management.set_log import SetLog, SetOutcome
from emu.network.rules import Packet
from emu.scenario.config.setup import to_ns
from emu.scenario.emulation import Block, Emulation
from emu.wire import mad


class SwitchAgent:
    """The switch as your firmware sees it.

    `async for request in switch` reads the switch's queue."""

    def __init__(self, switch: Switch, set_log: SetLog | None) -> None:
        self._switch = switch
        self._kernel = switch.context.kernel
        self._set_log = set_log
        self._unanswered: dict[int, tuple[Packet, Arrival]] = {}
        """The requests that await an answer, by `id`. Keeping the packet here stops Python from reusing its id."""

    @property
    def node(self) -> Node:
        return self._switch.node

    def __aiter__(self) -> "SwitchAgent":
        return self

    async def __anext__(self) -> Packet:
        way_back, smp = arrival = await self._switch.mailbox.receive_passively("a request")
        await self._switch.work_until(self._kernel.now_ns)
        request = Packet(
            "smp", mad.with_return_path(smp, way_back.return_path), way_back.requester.device.node, self.node
        )
        self._unanswered[id(request)] = (request, arrival)
        self._log(SetOutcome.QUEUED, arrival)
        return request

    async def answer(
        self, request: Packet, *, apply: bool = True, status: int = 0, edit: Callable[[Any], Any] | None = None
    ) -> None:
        """Spend the service time, and reply as the stock firmware would.

        Without `apply`, a Set is acknowledged and changes nothing. A `status` refuses the request. `edit` is given the
        reply's record; it changes it, or returns another record or 64 bytes.
        """
        if not 0 <= status < mad.DIRECTION_BIT:
            raise UsageError(f"a status is from 0 to {mad.DIRECTION_BIT - 1:#x}, not {status}")
        await self._kernel.gate()
        if id(request) not in self._unanswered:
            raise UsageError(f"{request!r} has been answered already, or is not this switch's")
        way_back, smp = arrival = self._unanswered.pop(id(request))[1]
        switch = self._switch
        switch.free_ns = max(switch.free_ns, self._kernel.now_ns) + switch.timing.service_ns()
        done_ns = await switch.work_until(switch.free_ns)
        reply: bytes | None
        if status or (not apply and request.method == "Set"):
            reply = mad.smp_response(request.data, status, request.data[mad.SMP_DATA])
        else:
            reply = switch.context.answer(way_back.entry, request.data, way_back.return_path)
        if reply is not None and edit is not None:
            from emu.wire.records import record_in, with_record  # noqa: PLC0415 - importing it takes 10 ms

            edited = edit(record := record_in(reply))
            reply = with_record(reply, record if edited is None else edited)
        way_back.send_reply(smp, reply, done_ns)
        if not (apply or status):
            self._log(SetOutcome.IGNORED, arrival)

    def _log(self, note: SetOutcome, arrival: Arrival) -> None:
        way_back, smp = arrival
        if self._set_log and smp[mad.METHOD_AT] == mad.SET:
            self._set_log.add(note, way_back.requester, way_back.entry, smp, smp)


class FirmwareFaults:
    _emulation: Emulation
    _overrides: dict[tuple[str, int], list[Any]]
    """By action and node GUID: the node's original timing or firmware, and then that of each open block."""

    def slow(
        self, node: NodeRef, *, service_s: float | None = None, queue: int | None = None
    ) -> AbstractAsyncContextManager[None]:
        """Inside the block, the node takes `service_s` for each SMP, and drops those past `queue` that wait."""
        service_ns = None if service_s is None else to_ns(service_s, "service_s")
        if queue is not None and not (hasattr(queue, "__index__") and queue >= 0):
            raise UsageError(f"queue is a number of requests, from 0, not {queue!r}")
        return Block(self._emulation, "slow", self._slowed(node, service_ns, queue))

    def firmware(
        self, switch: NodeRef, program: Callable[[SwitchAgent], Awaitable[object]]
    ) -> AbstractAsyncContextManager[None]:
        """Inside the block, the switch's task runs `await program(switch)`, and does so afresh after a reboot."""
        if not callable(program):
            raise UsageError(f"firmware is an async function that takes the switch, not a {type(program).__name__}")
        return Block(self._emulation, "firmware", self._replaced(switch, program))

    @contextlib.asynccontextmanager
    async def _slowed(self, node: NodeRef, service_ns: int | None, queue: int | None) -> AsyncIterator[None]:
        await self._emulation.gate()
        device = self._emulation.network.device(node)
        timing = attrs.evolve(device.timing, slack_ns=0, queue=device.timing.queue if queue is None else queue)
        timing = timing if service_ns is None else attrs.evolve(timing, service_ns=lambda: service_ns)
        use = functools.partial(self._emulation.network.set_timing, device)
        async with self._overriding("slow", device.node, device.timing, timing, use):
            yield

    @contextlib.asynccontextmanager
    async def _replaced(
        self, node: NodeRef, program: Callable[[SwitchAgent], Awaitable[object]]
    ) -> AsyncIterator[None]:
        await self._emulation.gate()
        switch = self._emulation.network.device(node)
        if not isinstance(switch, Switch):
            raise UsageError(f"{switch.node.label} is not a switch, and only a switch runs firmware")

        async def run(switch: Switch) -> None:
            switch.context.kernel.mark_as_service()
            await switch.context.kernel.gate()
            with blaming(f"the firmware of {switch.node.label}"):
                await program(SwitchAgent(switch, self._emulation.network.transit.set_log))
            await trio.sleep_forever()

        async with self._overriding("firmware", switch.node, switch.firmware, run, switch.load):
            yield

    @contextlib.asynccontextmanager
    async def _overriding(
        self, action: str, node: Node, present: object, wanted: object, use: Callable[[Any], None]
    ) -> AsyncIterator[None]:
        """Replace a node's `present` timing or firmware by the `wanted` one for a block. `use` installs either.

        Blocks on one node may overlap, and end in any order. The newest block that is still open is in force.
        """
        emulation = self._emulation
        stack = self._overrides.setdefault((action, node.guid), [present])
        stack.append(wanted)
        use(wanted)
        emulation.note_fault(action, node=node.label)
        try:
            yield
        finally:
            try:
                await emulation.kernel.gate(shielded=True)
            finally:
                newest = stack[-1]
                del stack[max(at for at, each in enumerate(stack) if each is wanted)]
                if stack[-1] is not newest:
                    use(stack[-1])
                emulation.network.changes += 1
                emulation.note_fault(f"{action}_ended", node=node.label)
