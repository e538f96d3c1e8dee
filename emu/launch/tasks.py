"""The managers that run as trio tasks on a `Port`: emu's own, and users' functions."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

import attrs
import trio

from emu.base.limits import LFT_BLOCK_ENTRIES
from emu.fabric.model import End, Fabric
from emu.fabric.tables import Tables
from emu.judge.managers import Report, RunningManager, Work
from emu.launch.launcher import LaunchContext, Launcher, ObservedManager, Traits
from emu.mad.port import Port, PortDriver
from emu.manager.manager import Manager
from emu.network.devices.hardware import Device
from emu.network.network import Network
from emu.routing.registry import engine_name
from emu.wire.attributes import SMInfo

ManagerFunction: TypeAlias = Callable[[Port], Awaitable[object]]

_SWEEP_STARTS = ("sweep_started", "light_sweep", "poll")
"""The events with which emu's manager begins to look at the fabric."""


class EmuLauncher(Launcher):
    name = "emu"
    traits = Traits(
        heals_within_s=240.0,
        reads_back=True,
        takes_options=True,
        takes_limits=True,
        announces_phases=True,
        reports_failures=True,
        takes_priority=True,
        serves_groups=True,
    )

    def start(self, context: LaunchContext, at: End, priority: int | None) -> None:
        context.roster.add(_EmuManager(context, at, priority))


class FunctionLauncher(Launcher):
    traits = Traits(heals_within_s=25.0, takes_limits=True, takes_priority=True)

    def __init__(self, function: ManagerFunction) -> None:
        self._function = function
        self.name = getattr(function, "__name__", type(function).__name__)

    def start(self, context: LaunchContext, at: End, priority: int | None) -> None:
        context.roster.add(_FunctionManager(context, at, priority, self.name, self._function))


class _Task:
    """A manager's task and its port. Both outlast a reboot of the node."""

    def __init__(
        self, context: LaunchContext, at: End, priority: int | None, main: Callable[[], Awaitable[None]]
    ) -> None:
        self._network = context.network
        self._node_guid = at.guid
        self.driver = PortDriver(context.network.attach(at), context.network.kernel, context.settings.limits)
        self.port = Port(self.driver, context.settings.priority if priority is None else priority)
        self._scope = trio.CancelScope()
        self.driver.attachment.set_is_sm(True)
        context.network.on_power_change.append(self._claim_again)
        context.nursery.start_soon(self._run, main, name="manager")

    @property
    def work(self) -> Work:
        client = self.driver.client
        return Work(smps_sent=client.sent, smps_retried=client.retried, replies_ignored=client.ignored)

    def stop(self) -> None:
        self._scope.cancel()
        self._network.on_power_change.remove(self._claim_again)
        self.driver.close()
        self.driver.attachment.set_is_sm(False)

    async def _run(self, main: Callable[[], Awaitable[None]]) -> None:
        with self._scope:
            await main()

    def _claim_again(self, device: Device) -> None:
        """Set IsSM on the port again after a reboot, which clears it."""
        if device.node.guid == self._node_guid and device.powered:
            self.driver.attachment.set_is_sm(True)


class _FunctionManager(ObservedManager):
    def __init__(
        self, context: LaunchContext, at: End, priority: int | None, name: str, function: ManagerFunction
    ) -> None:
        super().__init__(context.network, at, name)
        self._context = context
        self._function = function
        self._task = _Task(context, at, priority, self._main)

    def stop(self) -> None:
        super().stop()
        self._task.stop()

    def work(self) -> Work:
        return self._task.work

    async def _main(self) -> None:
        kernel = self._context.network.kernel
        roster = self._context.roster
        kernel.mark_as_service()
        await kernel.after_others()
        await self._function(self._task.port)
        await kernel.gate()
        if self.running:
            roster.end(self)
            roster.announce(self, "manager_released", {})


class _EmuManager(RunningManager):
    announces_phases = True
    can_drain = True

    def __init__(self, context: LaunchContext, at: End, priority: int | None) -> None:
        super().__init__(at, EmuLauncher.name)
        self._context = context
        self._task = _Task(context, at, priority, lambda: self.inner.run())
        settings = context.settings if priority is None else attrs.evolve(context.settings, priority=priority)
        self.inner: Manager = Manager(self._task.port, context.network.kernel, settings, self._announce)
        self.short_cut = self._own_short_cut = _EmuShortCut(self.inner, context.network)

    def stop(self) -> None:
        self.inner.stop()
        self._task.stop()

    def work(self) -> Work:
        return self._task.work._replace(sweeps=self.inner.sweeps, blocks_sent=self.inner.batches.blocks_written)

    def report(self) -> Report:
        db = self.inner.db
        seen = db.discovered.discovery.nodes.values() if db.discovered.discovery else ()
        return Report(
            engine=db.routes.routing.engine if db.routes.routing else engine_name(self._context.settings.engine),
            view=db.discovered.view or Fabric(),
            found_from={node.guid: node.entrance[0] for node in seen if node.is_switch},
            routing=db.routes.routing,
            routing_error=db.routes.error,
            multicast_tables=db.multicast.trees.tables if db.multicast else None,
            avoids_cables=db.routes.routing is not db.routes.from_engine,
            partial=self.inner.partial,
            warnings=self.inner.warnings(),
        )

    def expected_smps(self, phase: str) -> int:
        db = self.inner.db
        if db.discovered.view is None or db.routes.routing is None:
            return 0
        switches, lids = db.routes.routing.tables.ports.shape
        expected: dict[str, int] = {
            "programming": switches * (lids // LFT_BLOCK_ENTRIES + 2) + lids,
            "activation": 4 * db.discovered.view.cable_count + 2 * switches,
        }
        return expected.get(phase, 0)

    def request_sweep(self) -> None:
        self.inner.request_sweep("asked for")

    def request_detour(self, reason: str) -> None:
        if self.inner.serves_hosts:
            self.inner.request_sweep(reason, whole=False)

    def prepare_for_losses(self) -> None:
        self.inner.prepare_for_losses()

    def _announce(self, kind: str, details: dict[str, Any]) -> None:
        if kind in _SWEEP_STARTS:
            self._own_short_cut.changes_seen = self._context.network.changes
        self._context.roster.announce(self, kind, details)


class _EmuShortCut:
    """The judge's `ShortCut` for emu's manager: it reads from the manager what it would otherwise ask over the wire."""

    def __init__(self, manager: Manager, network: Network) -> None:
        self._manager = manager
        self._network = network
        self.changes_seen = 0
        """The network's count of changes when the manager last began a sweep or a poll."""

    @property
    def is_done(self) -> bool:
        has_seen_all = self.changes_seen == self._network.changes
        return self._manager.schedule.is_idle and has_seen_all and not self._manager.election.contested

    @property
    def sm_info(self) -> SMInfo:
        return self._manager.election.own_info()

    @property
    def planned_tables(self) -> Tables | None:
        routing = self._manager.sa.routing
        return routing.tables if routing else None

    def answer(self, query: bytes, source_lid: int) -> bytes | None:
        return self._manager.sa.answer(query, source_lid) if self._manager.serves_hosts else None
