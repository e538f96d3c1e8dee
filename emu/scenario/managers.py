"""The managers of one emulation: emu's own, users' functions, and programs outside."""

from collections.abc import Callable
from typing import Any, Literal

import attrs
import trio

from emu.base.errors import UsageError
from emu.fabric.model import End
from emu.fabric.tables import ServiceLevels
from emu.mad.port import Port
from emu.manager.manager import Manager
from emu.manager.settings import ManagerSettings
from emu.network.hardware import Device
from emu.network.network import Network
from emu.scenario.options import ManagerProgram


@attrs.frozen
class ManagerStatus:
    """A running manager, at one moment."""

    at: End
    state: Literal["master", "standby", "discovering"]
    priority: int


@attrs.define(eq=False)
class Station:
    """One manager's time on one port."""

    at: End
    name: str
    priority: int = 0
    own: Manager | None = None
    """None for a manager of which only the fabric tells."""
    port: Port | None = None
    """None for a program outside the emulation."""
    smps_sent: Callable[[], int] = lambda: 0
    running: bool = True
    was_stopped: bool = False
    """By the script, and not by its own return."""
    changes_seen: int = 0
    """The network's count of changes when emu's manager last began to look."""
    levels_asked: bool = False
    levels: ServiceLevels | None = None
    """What the path service of a manager other than emu's last answered."""
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)

    @property
    def state(self) -> Any:
        return self.own.election.state.name.lower() if self.own else "master"


class Managers:
    def __init__(
        self,
        network: Network,
        nursery: trio.Nursery,
        settings: ManagerSettings,
        announce: Callable[[Station, str, dict[str, Any]], None],
    ) -> None:
        self._network, self._nursery, self._settings, self._announce = network, nursery, settings, announce
        self.all: list[Station] = []
        """Oldest first, those that have stopped too."""
        self.last_vacated: End | None = None
        self.programs: list[trio.Process] = []
        """Started outside the emulation. Any that runs may be about to become a manager."""
        network.on_power_change.append(self._claim_again)

    @property
    def running(self) -> list[Station]:
        return [station for station in self.all if station.running]

    @property
    def programs_running(self) -> bool:
        return any(program.returncode is None for program in self.programs)

    @property
    def main(self) -> Station | None:
        """The one whose subnet is judged: the master with the most nodes, or else the one that came last."""
        running = self.running
        if len(running) < 2:
            return (running or self.all)[-1] if self.all else None

        def standing(station: Station) -> tuple[bool, bool, int, bool]:
            view = station.own.known.view if station.own else None
            awake = self._network.devices[station.at.guid].awake
            return awake, station.state == "master", len(view.nodes) if view else 0, station.own is not None

        return max(reversed(running), key=standing)

    def start(self, at: End, program: ManagerProgram | None, priority: int | None = None) -> None:
        """`program` is a user's manager; None starts emu's."""
        network, settings = self._network, self._settings
        if network.port(at).hosts_manager or any(station.at == at for station in self.running):
            raise UsageError(f"a manager is running already at {network.fabric.label(at)}")
        settings = settings if priority is None else attrs.evolve(settings, priority=priority)
        port = Port(network.attach(at), network.kernel, settings.limits)
        name = "emu" if program is None else getattr(program, "__name__", type(program).__name__)
        station = Station(at, name, settings.priority, port=port, smps_sent=lambda: port.client.sent)
        if program is None:
            station.own = Manager(port, network.kernel, settings, lambda *event: self._announce(station, *event))
        self.all.append(station)
        port.attachment.claim_manager(True)
        self._nursery.start_soon(self._run, station, port, program, name="manager")

    def stop(self, at: End | None) -> Station:
        here = [station for station in self.running if station.port is not None and at in (None, station.at)]
        if not here:
            raise UsageError("no manager is running" + ("" if at is None else f" at {self._network.fabric.label(at)}"))
        station = self.main if self.main in here else here[-1]
        station.was_stopped = True
        self._end(station)
        return station

    def _end(self, station: Station) -> None:
        assert station.port is not None
        station.running, self.last_vacated = False, station.at
        station.scope.cancel()
        if station.own is not None:
            station.own.stop()
        station.port.close()
        station.port.attachment.claim_manager(False)

    async def _run(self, station: Station, port: Port, program: ManagerProgram | None) -> None:
        kernel = self._network.kernel
        with station.scope:
            if station.own is not None:
                await station.own.run()
            assert program is not None
            kernel.mark_as_service()
            await kernel.after_others()
            await program(port)
            await kernel.gate()
            if station.running:
                self._end(station)
                self._announce(station, "manager_released", {})

    def _claim_again(self, device: Device) -> None:
        """A manager outlasts a reboot of its node, which clears IsSM."""
        for station in self.running:
            if station.at.guid == device.node.guid and station.port is not None and device.powered:
                station.port.attachment.claim_manager(True)
