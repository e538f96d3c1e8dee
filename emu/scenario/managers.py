"""The managers of one emulation: emu's own, users' functions, and programs outside."""

from collections.abc import Callable
from typing import Any, Literal

import attrs
import trio

from emu.base.errors import UsageError
from emu.fabric.model import End
from emu.fabric.tables import ServiceLevels
from emu.mad.driver import PortDriver
from emu.mad.port import Port
from emu.manager.manager import Manager
from emu.manager.settings import ManagerSettings
from emu.network.hardware import Device, DevicePort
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
    driver: PortDriver | None = None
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
    hardware: DevicePort | None = None
    """The port of a program outside the emulation."""

    @property
    def state(self) -> Any:
        """A program outside is master if its own port holds it to be, as a master is the one that sets every SM LID."""
        if (port := self.hardware) is not None:
            return "discovering" if not port.manager_lid else "master" if port.manager_lid == port.lid else "standby"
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
        self._awaited: dict[int, trio.Process] = {}
        """By process id: those that are sure to become one, and have not yet."""
        network.on_power_change.append(self._claim_again)

    @property
    def running(self) -> list[Station]:
        return [station for station in self.all if station.running]

    @property
    def programs_running(self) -> bool:
        return any(program.returncode is None for program in self.programs)

    @property
    def any_outside(self) -> bool:
        """Whether a program outside is a manager, or is about to be."""
        return self.awaits_program or any(station.hardware for station in self.running)

    @property
    def awaits_program(self) -> bool:
        return any(program.returncode is None for program in self._awaited.values())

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
        port = Port(driver := PortDriver(network.attach(at), network.kernel, settings.limits))
        name = "emu" if program is None else getattr(program, "__name__", type(program).__name__)
        station = Station(at, name, settings.priority, driver=driver, smps_sent=lambda: driver.client.sent)
        if program is None:
            station.own = Manager(port, network.kernel, settings, lambda *event: self._announce(station, *event))
        self.all.append(station)
        driver.attachment.claim_manager(True)
        self._nursery.start_soon(self._run, station, port, program, name="manager")

    def expect(self, program: trio.Process, *, surely: bool) -> None:
        self.programs.append(program)
        if surely:
            self._awaited[program.pid] = program

    def admit(self, at: End, name: str, pid: int, smps_sent: Callable[[], int]) -> Callable[[], None]:
        """A program outside has claimed a port. Gives the function that releases it."""
        port = self._network.attach(at)
        self.all.append(station := Station(at, name, smps_sent=smps_sent, hardware=port.hardware))
        self._awaited.pop(pid, None)
        port.claim_manager(True)

        def release() -> None:
            station.running, station.levels = False, None  # it may have changed its SLs since it was asked
            port.claim_manager(any(each.at == at for each in self.running))
            self._network.changes += 1

        return release

    def stop(self, at: End | None) -> Station:
        here = [station for station in self.running if station.driver is not None and at in (None, station.at)]
        if not here:
            raise UsageError("no manager is running" + ("" if at is None else f" at {self._network.fabric.label(at)}"))
        station = self.main if self.main in here else here[-1]
        station.was_stopped = True
        self._end(station)
        return station

    def _end(self, station: Station) -> None:
        assert station.driver is not None
        station.running, self.last_vacated = False, station.at
        station.scope.cancel()
        if station.own is not None:
            station.own.stop()
        station.driver.close()
        station.driver.attachment.claim_manager(False)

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
            if station.at.guid == device.node.guid and station.driver is not None and device.powered:
                station.driver.attachment.claim_manager(True)
