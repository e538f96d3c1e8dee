"""A switch: its ports and tables, and the trio task that answers its SMPs."""

import math
from collections.abc import Awaitable, Callable
from typing import NoReturn, TypeAlias

import attrs
import trio

from emu.base.limits import MAX_MULTICAST_GROUPS, MAX_PARTITIONS_OF_A_PORT, MAX_UNICAST_LID, NO_ROUTE
from emu.base.randomness import Stream
from emu.fabric.model import Node
from emu.kernel import Mailbox, Waiter
from emu.network.devices.hardware import AgentTiming, Arrival, Device, DeviceContext, DevicePort, drop_request
from emu.network.devices.port_state import Role
from emu.wire.adaptive import FREE, ARInfo
from emu.wire.attributes import SwitchInfo

Firmware: TypeAlias = Callable[["Switch"], Awaitable[None]]
"""The body of a switch's task."""

_SLOWNESSES = (1, 2, 4, 8, 16)  # each switch draws one of these factors for its mean jitter
_MEAN_SLOWNESS = sum(_SLOWNESSES) / len(_SLOWNESSES)
_JITTER_BITS = 20  # of each random draw; this caps the jitter at 2**10 - 1 times its mean


class Switch(Device):
    """A switch. Its trio task runs the firmware, which answers SMPs. Forwarding goes on whatever that task does."""

    __slots__ = (
        "_hang_waiters", "_nursery", "_scope", "ar_info", "ar_lft", "firmware", "groups", "lft", "mailbox",
        "switch_info",
    )  # fmt: skip
    is_switch = True
    lft: bytearray
    """The linear forwarding table, up to the highest block that was written."""
    switch_info: SwitchInfo
    ar_info: ARInfo
    ar_lft: bytearray
    """The adaptive forwarding table, with four bytes for each LID, as on the wire."""
    groups: dict[int, tuple[DevicePort, ...]]
    """The members of each port group that was written."""

    def __init__(self, node: Node, context: DeviceContext, nursery: trio.Nursery) -> None:
        super().__init__(node, context)
        external = Role.EXTERNAL
        self.ports = {number: DevicePort(self, number, external) for number in range(1, node.port_count + 1)}
        self.ports[0] = DevicePort(self, 0, Role.ENHANCED_PORT0 if node.enhanced_port0 else Role.BASE_PORT0)
        self.mailbox: Mailbox[Arrival] = Mailbox(context.kernel, self.timing.queue, drop_request)
        self.firmware: Firmware = Switch.serve
        self._nursery = nursery
        self._hang_waiters: list[Waiter] = []
        self.reset()
        self._boot()

    async def serve(self) -> NoReturn:
        """The stock firmware: take a request, spend the service time, answer."""
        mailbox = self.mailbox
        kernel = self.context.kernel
        answer = self.context.answer
        await mailbox.open()
        while True:
            route, request = mailbox.poll() or await mailbox.receive()  # polling first saves a coroutine
            now_ns = kernel.now_ns
            service_ns = self.timing.service_ns
            self.free_ns = done_ns = (self.free_ns if self.free_ns > now_ns else now_ns) + service_ns()
            if done_ns > now_ns + self.timing.slack_ns or not self.awake:
                done_ns = await self.work_until(done_ns)
            route.send_reply(request, answer(route.entry, request, route.return_path), done_ns)

    def accept(self, arrival: Arrival) -> None:
        waiting = len(self.mailbox.letters)
        is_idle = not waiting and self.free_ns <= self.context.kernel.now_ns
        if self.powered and (waiting < self.timing.queue or is_idle):
            self.mailbox.put(arrival)
        else:
            drop_request(arrival)

    async def work_until(self, time_ns: int) -> int:
        """Block the firmware until `time_ns`, and for as long as the switch hangs. Return the time of resuming."""
        kernel = self.context.kernel
        while kernel.now_ns < time_ns or not self.awake:
            waiter = Waiter(kernel, "its service time to pass" if self.awake else "its hang to end")
            if self.awake:
                kernel.call_at(time_ns, Waiter.wake, waiter)
            else:
                self._hang_waiters.append(waiter)
            await waiter.wait()
            await trio.lowlevel.checkpoint_if_cancelled()
        self.free_ns = max(self.free_ns, kernel.now_ns)
        return kernel.now_ns

    def output_port(self, lid: int) -> int:
        """Look a LID up in the LFT. Above LinearFDBTop there is no route."""
        return self.lft[lid] if lid <= self.switch_info.linear_top and lid < len(self.lft) else NO_ROUTE

    def group_for(self, lid: int, sl: int) -> tuple[DevicePort, ...]:
        """Return the ports among which a data packet may choose, or () if the packet must follow the LFT.

        The caller checks that `ar_info` is enabled.
        """
        entry = self.ar_lft[4 * lid : 4 * lid + 4]
        if not entry or entry[0] != FREE or not self.ar_info.sl_mask >> sl & 1 or lid > self.switch_info.linear_top:
            return ()
        return self.groups.get(entry[2] << 8 | entry[3], ())

    def load(self, firmware: Firmware) -> None:
        """Replace the running firmware. The switch keeps its tables and its queued requests."""
        self.firmware = firmware
        if self.powered:
            self._scope.cancel()
            self._boot()

    def set_timing(self, timing: AgentTiming) -> None:
        super().set_timing(timing)
        self.mailbox.capacity = max(1, timing.queue)

    def set_power(self, powered: bool) -> None:
        super().set_power(powered)
        if powered:
            self._boot()
        else:
            self._scope.cancel()
            self.mailbox.letters.clear()

    def set_hung(self, hung: bool) -> None:
        super().set_hung(hung)
        while self._hang_waiters:
            self._hang_waiters.pop().wake()

    def reset(self) -> None:
        super().reset()
        self.lft = bytearray()
        self.ar_info = ARInfo()
        self.ar_lft = bytearray()
        self.groups = {}
        self.switch_info = SwitchInfo(
            linear_capacity=MAX_UNICAST_LID + 1,
            multicast_capacity=MAX_MULTICAST_GROUPS,
            partition_capacity=MAX_PARTITIONS_OF_A_PORT,
            port_state_change=True,
            optimized_sl_to_vl=1,
            enhanced_port0=self.node.enhanced_port0,
        )

    def _boot(self) -> None:
        self._scope = trio.CancelScope()
        self._nursery.start_soon(self._run, self.firmware, self._scope, name=f"switch {self.node.label}")

    async def _run(self, firmware: Firmware, scope: trio.CancelScope) -> None:
        with scope:
            await firmware(self)


def with_jitter(timing: AgentTiming, mean_ns: int, seed: int, guid: int) -> AgentTiming:
    """Give one switch service times like those of real firmware: uneven between switches, and sometimes very long.

    Over all switches and requests, the time that is added averages `mean_ns`. It has a Pareto distribution with
    shape 2: one request in a hundred takes 9 times its switch's mean or more, and none more than 1,023 times. That
    distribution needs only a square root, which, unlike a logarithm, is rounded alike on every machine.
    """
    stream = Stream(seed, f"jitter of {guid}")
    own_mean_ns = mean_ns * stream.choice(_SLOWNESSES) / _MEAN_SLOWNESS

    def service_ns() -> int:
        pareto = math.sqrt((1 << _JITTER_BITS) / (stream.bits(_JITTER_BITS) + 1)) - 1
        return timing.service_ns() + int(own_mean_ns * pareto)

    return attrs.evolve(timing, service_ns=service_ns)
