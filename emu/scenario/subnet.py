"""A running fabric, as a scenario sees it. The calls that inject faults are in `faults/`."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING

import attrs

from emu.base.errors import UnsoundError, UsageError
from emu.base.events import Event
from emu.base.files import PathLike
from emu.base.limits import MAX_UNICAST_LID
from emu.fabric.model import Cable, End, EndRef, Fabric, NodeRef
from emu.fabric.parts import part_of
from emu.fabric.tables import Tables
from emu.judge.journal import EVENT_KINDS
from emu.judge.recovery import Recovery
from emu.judge.settling import settle
from emu.kernel import Waiter
from emu.launch.tasks import ManagerFunction
from emu.mad.client import Limits
from emu.mad.port import Port, PortDriver
from emu.manager.sweep import PHASES
from emu.scenario.config.options import OPTIONS
from emu.scenario.config.setup import launcher_for, manager_port, to_ns
from emu.scenario.emulation import Emulation
from emu.scenario.faults.firmware import FirmwareFaults
from emu.scenario.faults.hardware import HardwareFaults
from emu.scenario.faults.packets import PacketFaults
from emu.scenario.result import Result, Statistics, explained, result_of, statistics_of
from emu.verify.paths import Path, trace_path
from emu.verify.verdict import Verdict
from emu.wire import mad
from emu.wire.adaptive import GROUP_CAPACITY

if TYPE_CHECKING:  # a plain run does not load these
    from subprocess import CompletedProcess

    from emu.host.rxd.context import RxdSettings
    from emu.judge.history import Write
    from emu.judge.invariants import Promises
    from emu.network.datapath.links import PortCounters
    from emu.scenario.config.user_code import Invariant
    from emu.scenario.endpoints.endpoint import Endpoint, GroupMember
    from emu.scenario.endpoints.hosts import Host
    from emu.scenario.traffic.jobs import Model, Pattern
    from emu.scenario.traffic.result import TrafficResult


@attrs.frozen
class ManagerStatus:
    """A running manager, as its SMInfo last showed it."""

    at: End
    state: str
    """`master`, `standby`, `discovering` or `inactive`; or `silent` if it did not answer."""
    priority: int
    name: str


class Subnet(HardwareFaults, PacketFaults, FirmwareFaults):
    """A running fabric, made by `Emulator.run`.

    Every async call is a checkpoint; the others only read."""

    def __init__(self, emulation: Emulation) -> None:
        self._emulation = emulation
        self._network = emulation.network
        self._fabric = emulation.network.fabric
        self._rates_before = {}
        self._overrides = {}
        self._promises: list[Promises] = []
        self._endpoints: dict[Host, Endpoint] = {}

    @property
    def fabric(self) -> Fabric:
        """Every node and every cable that is plugged in, working or not. Change it only through the calls here."""
        return self._fabric

    @property
    def events(self) -> Sequence[Event]:
        """Every event so far, oldest first."""
        return tuple(self._emulation.journal.events)

    @property
    def recoveries(self) -> Sequence[Recovery]:
        return tuple(self._emulation.judge.recovery_log.recoveries)

    @property
    def managers(self) -> Sequence[ManagerStatus]:
        """The managers that run inside the emulation, on nodes that have power, oldest first."""
        return tuple(
            ManagerStatus(each.at, each.state, each.sm_info.priority if each.sm_info else 0, each.name)
            for each in self._emulation.managers.running
            if each.runs_inside and self._network.devices[each.at.guid].powered
        )

    async def settle(self) -> None:
        """Wait until the managers have seen every change so far, and have done what they can about it."""
        await self._emulation.gate()
        await settle(self._emulation.judge)
        if (main := self._emulation.managers.main) is None or main.was_stopped:
            raise UsageError("the subnet cannot settle, because no manager is running")

    async def sweep(self) -> None:
        """Ask the manager for a heavy sweep of the whole subnet, and return at once."""
        await self._emulation.gate()
        self._emulation.main_manager.request_sweep()

    async def drain(self, *parts: EndRef | Cable) -> None:
        """Take host traffic off switches or cables that stay up, and return when done. The inverse is `undrain`."""
        from emu.scenario.faults.draining import drain  # noqa: PLC0415 - importing it takes 2 ms

        await self._emulation.gate()
        if parts:
            await drain(self._emulation, list(dict.fromkeys(part_of(self.fabric, ref) for ref in parts)))

    async def undrain(self, part: EndRef | Cable) -> None:
        from emu.scenario.faults.draining import undrain  # noqa: PLC0415 - importing it takes 2 ms

        await self._emulation.gate()
        await undrain(self._emulation, part_of(self.fabric, part))

    async def stop_manager(self, at: EndRef | None = None) -> None:
        """Stop a manager, by default the master. The switches keep their tables. The inverse is `start_manager`."""
        await self._emulation.gate()
        roster = self._emulation.managers
        place = None if at is None else manager_port(self.fabric, at)
        here = [manager for manager in roster.running if manager.runs_inside and place in (None, manager.at)]
        if not here:
            raise UsageError("no manager is running" + ("" if place is None else f" at {self.fabric.label(place)}"))
        stopped = roster.foremost(here)
        stopped.was_stopped = True
        roster.end(stopped)
        self._network.changes += 1
        self._emulation.note_fault("stop_manager", at=self.fabric.label(stopped.at))

    async def start_manager(
        self,
        at: EndRef | None = None,
        *,
        priority: int | None = None,
        manager: str | ManagerFunction | bool | None = None,
        command: Sequence[PathLike | int] | None = None,
    ) -> None:
        """Start a manager that knows nothing of the others. By default it sits where the last that stopped did.

        `priority`, `manager` and `command` are as in the options of a run, and default to this run's.
        """
        await self._emulation.gate()
        emulation = self._emulation
        _check_as_option("priority", priority=priority)
        last = emulation.managers.last_ended
        place = (last.at if last else emulation.judge.manager_at) if at is None else manager_port(self.fabric, at)
        launcher = launcher_for(manager, command) if command or manager is not None else emulation.setup.launcher
        partitions = None
        if command:
            from emu.scenario.config.partitions import prepare_command  # noqa: PLC0415 - importing it takes 4 ms

            launcher, partitions, _, has_policy = prepare_command(command, None, self.fabric, place, [])
            emulation.judge.has_policy |= has_policy
        emulation.start_manager(launcher, place, priority)
        emulation.expect_partitions(partitions or emulation.judge.partitions)
        emulation.note_fault("start_manager", at=self.fabric.label(place))

    async def restart_manager(self, at: EndRef | None = None) -> None:
        """Stop the master, and start a new manager there or `at` another port."""
        await self.stop_manager()
        await self.start_manager(at)

    async def run_program(self, *command: PathLike | int, at: EndRef | None = None) -> "CompletedProcess[str]":
        """Run a program such as `ibnetdiscover` to its end in virtual time, by default on the manager's port."""
        from emu.launch.program import run_to_its_end  # noqa: PLC0415 - importing it takes 20 ms

        await self._emulation.gate()
        place = self._emulation.judge.manager_at if at is None else manager_port(self.fabric, at)
        return await run_to_its_end(self._emulation.launch_context, place, command)

    async def port(
        self, at: EndRef, *, window: int | None = None, timeout_s: float | None = None, retries: int | None = None
    ) -> Port:
        """A new `Port` on a host's port, or on a switch's port 0. Its limits default to the manager's."""
        await self._emulation.gate()
        emulation = self._emulation
        usual = emulation.setup.settings.limits
        _check_as_option("max_smps", window=window)
        _check_as_option("smp_timeout_s", timeout_s=timeout_s)
        _check_as_option("smp_retries", retries=retries)
        timeout_ns = usual.timeout_ns if timeout_s is None else to_ns(timeout_s, "timeout_s")
        limits = Limits(window or usual.window, timeout_ns, usual.retries if retries is None else retries)
        driver = PortDriver(self._network.attach(manager_port(self.fabric, at)), emulation.kernel, limits)
        emulation.drivers.append(driver)
        return Port(driver)

    async def until_event(self, kind: str) -> Event:
        """Return at the instant of the next event of this kind."""
        if kind not in EVENT_KINDS:
            raise UsageError(f"an event's kind is one of {', '.join(EVENT_KINDS)}, not {kind!r}")
        await self._emulation.gate()
        return await self._emulation.journal.next_event(lambda event: event.kind == kind, f"a {kind} event")

    async def until_phase(self, phase: str) -> None:
        """Return when a sweep next enters this phase, before it sends anything in it."""
        if phase not in PHASES:
            raise UsageError(f"a phase is one of {', '.join(PHASES)}, not {phase!r}")
        await self._emulation.gate()
        running = self._emulation.managers.running
        if running and not any(manager.announces_phases for manager in running):
            raise UsageError("only emu's own manager announces its phases; use until_smp or until_packet")
        await self._emulation.journal.next_event(
            lambda event: event.details.get("phase") == phase, f"the {phase} phase"
        )

    async def until_smp(self, count: int) -> None:
        """Return at the instant at which the `count`th request from now is sent."""
        await self._emulation.gate()
        waiter = Waiter(self._emulation.kernel, f"SMP number {count}")
        taps = self._network.transit.taps

        def tally(time_ns: int, packet: bytes, *lids_and_port: object) -> None:
            nonlocal count
            count -= mad.is_get_or_set(packet)
            if count == 0:
                waiter.wake()

        if count > 0:
            taps.append(tally)
            try:
                await waiter.wait()
            finally:
                taps.remove(tally)

    async def endpoint(self, host: EndRef, settings: "RxdSettings | None" = None) -> "Endpoint":
        """The RxD endpoint on a host's port: the one that is open, or else a new one, as after a reboot."""
        from emu.scenario.endpoints.endpoint import Endpoint  # noqa: PLC0415 - importing it takes 30 ms

        await self._emulation.gate()
        opened = self._emulation.hosts.open(host, settings)
        if opened not in self._endpoints:
            self._endpoints[opened] = Endpoint(self._emulation, opened)
        return self._endpoints[opened]

    async def join(
        self, host: EndRef, group: str, *, partition: int | None = None, send_only: bool = False
    ) -> "GroupMember":
        """Join a multicast group: a GID such as "ff12::1", or "broadcast". It is made in `partition` if it is new.

        This returns with the manager's answer. The switches' tables follow, and `settle` waits for them.
        """
        from emu.scenario.endpoints.endpoint import join  # noqa: PLC0415 - importing it takes 30 ms

        return await join(self._emulation, host, group, partition, send_only)

    async def traffic(
        self,
        pattern: "Pattern" = "shift",
        *,
        message_bytes: int = 65_536,
        messages: int | None = None,
        shifts: int | None = None,
        hosts: Sequence[EndRef] | None = None,
        jobs: Sequence[Sequence[EndRef] | str] = (),
        model: "Model" = "packet",
        sl: int | Sequence[int | None] | None = None,
        settings: "RxdSettings | None" = None,
    ) -> "TrafficResult":
        """Send `messages` between each pair of a pattern, and check every payload. Other tasks may inject faults.

        `jobs` run at once, each on a hostlist or a list of hosts. `sl` has each job's SL, in the same order.
        The `flow` model sends nothing, and works out an upper bound from the tables.
        """
        from emu.scenario.traffic.jobs import TrafficPlan, jobs_of  # noqa: PLC0415 - importing it takes 10 ms
        from emu.scenario.traffic.runner import run_traffic  # noqa: PLC0415 - importing it takes 30 ms

        if isinstance(hosts, str):
            raise UsageError("hosts is a list of two or more")
        if hosts is not None and jobs:
            raise UsageError("give hosts or jobs, not both")
        plan = TrafficPlan(pattern, message_bytes, messages, shifts, model)
        chosen = jobs_of(self.fabric, jobs if hosts is None else [hosts], sl)
        return await run_traffic(self._emulation, plan, chosen, settings)

    def counters(self, port: EndRef) -> "PortCounters":
        """A copy of a port's counts of data packets."""
        return copy.copy(self._network.datapath.counters[self._network.port(port)])

    def tables(self) -> Tables:
        """A copy of what the switches of the manager's subnet hold now."""
        return self._emulation.judge.observe().tables

    def path(self, source: EndRef, destination: EndRef) -> Path:
        """The way that a packet would take now."""
        truth = self._emulation.judge.observe()
        ends = [self.fabric.end(ref) for ref in (source, destination)]
        for end in ends:
            if end.guid not in truth.fabric.nodes:
                raise UsageError(f"{self.fabric.label(end)} is cut off from the manager's subnet")
        return trace_path(truth.fabric, truth.tables, *ends, inactive=truth.inactive)

    def history(
        self,
        node: NodeRef,
        *,
        lid: int | None = None,
        port: int | None = None,
        group: int | None = None,
        failed: bool = False,
    ) -> "list[Write]":
        """The writes to a switch's entry for a `lid`, a port `group`, the PortInfo of a `port`, or else to the node.

        They come oldest first. `failed` adds the Sets that changed nothing, such as those that were lost.
        """
        from emu.judge.history import WriteTarget, lft_entry, port_group, port_info, writes_to  # noqa: PLC0415 - it takes 1 ms

        device = self._network.device(node)
        place = WriteTarget()
        if self._network.transit.set_log is None:
            raise UsageError("this emulator keeps no history; make it with history=True")
        if group is not None:
            if (lid, port) != (None, None) or not device.is_switch or group not in range(GROUP_CAPACITY):
                raise UsageError(f"group goes with a switch alone, and is from 0 to {GROUP_CAPACITY - 1}")
            place = port_group(int(group))
        elif lid is not None:
            if port is not None or not device.is_switch or lid not in range(1, MAX_UNICAST_LID + 1):
                raise UsageError(f"lid goes with a switch and no port, and is from 1 to {MAX_UNICAST_LID}")
            place = lft_entry(int(lid))
        elif port is not None:
            place = port_info(self.fabric.end((device.node, port)).port)
        return [write for write in writes_to(self._network, device, place) if failed or write.fate == "applied"]

    def check(self) -> Verdict:
        """Judge what the devices hold, and the records that the path service gives, against the true cabling."""
        return explained(self._emulation, self._emulation.judge.judge())

    def assert_healed(self) -> None:
        """Raise unless each subnet has one master that every port knows, unique LIDs, and a sound verdict."""
        from emu.judge.invariants import broken_invariants  # noqa: PLC0415 - importing it takes 3 ms

        breaches = broken_invariants(self._emulation.judge)
        breaches += [breach for promises in self._promises for breach in promises.breaches()]
        if breaches:
            raise UnsoundError("\n".join(breaches))

    async def assert_delivery(self) -> None:
        """Raise unless full-size messages arrive: from each host to another, and among those that have sent before."""
        from emu.scenario.traffic.delivery import assert_delivery  # noqa: PLC0415 - only data needs RxD

        await assert_delivery(self._emulation)

    async def assert_invariant(self, invariant: "Invariant") -> None:
        """Raise if `await invariant(net)` raises, or returns False. It may be given as `FILE.py:FUNCTION`."""
        from emu.scenario.config.user_code import check_invariant  # noqa: PLC0415 - importing it takes 1 ms

        await self._emulation.gate()
        await check_invariant(invariant, self)

    def require(self, *promises: str) -> None:
        """From now on hold the managers to `stable-lids` or `no-transient-loops`. `assert_healed` reports a breach."""
        from emu.judge.invariants import Promises  # noqa: PLC0415 - importing it takes 0.3 ms

        self._promises.append(Promises(self._emulation.judge, promises))

    def result(self) -> Result:
        """The verdict, with the manager's own view, its routing and its warnings."""
        return result_of(self._emulation)

    def statistics(self) -> Statistics:
        return statistics_of(self._emulation)


def _check_as_option(option: str, **arguments: float | None) -> None:
    """Check each argument that is not None against the bounds of this option of a run."""
    for name, value in arguments.items():
        if value is not None:
            OPTIONS[option].check(name, value)
