"""The one interface through which every manager is watched, settled and judged, and the list of those that run.

The judge takes as evidence only what a host could see: the devices' state, SMInfo, and path records. What a manager
says of itself is a `Report`, which can add a warning or a breach, and never makes a verdict sound.
"""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import attrs

from emu.base.errors import EmuError, UsageError
from emu.fabric.groups import PortsByLid
from emu.fabric.model import End, Fabric
from emu.fabric.tables import ServiceLevels, Tables
from emu.judge.path_queries import PathSurvey
from emu.network.network import Network
from emu.network.snapshot import working_fabric
from emu.routing.contract import Routing
from emu.wire.attributes import ManagerState, SMInfo


class Work(NamedTuple):
    """What a manager has done so far. A count that it does not report is 0."""

    sweeps: int = 0
    smps_sent: int = 0
    smps_retried: int = 0
    replies_ignored: int = 0
    blocks_sent: int = 0


def _total(*works: Work) -> Work:
    return Work(*map(sum, zip(*works, strict=True)))


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Report:
    """What a manager says of its own work. Whatever it does not tell is left empty."""

    engine: str
    view: Fabric | None = None
    """The subnet as it believes it to be."""
    found_from: Mapping[int, int] = attrs.Factory(dict)
    """The GUIDs of the switches in the order of discovery, each with the GUID of the node that led to it."""
    routing: Routing | None = None
    routing_error: EmuError | None = None
    multicast_tables: Mapping[int, PortsByLid] | None = None
    avoids_cables: bool = False
    """Whether it leaves some cables idle on purpose, as during a drain."""
    partial: bool = False
    warnings: Sequence[str] = ()


class ShortCut(Protocol):
    """Direct access to a manager, for what the judge otherwise learns by watching it and by asking it over the wire.

    A test checks that both ways give the same verdicts.
    """

    @property
    def is_done(self) -> bool:
        """Whether the manager has seen every change so far, and has done what it will about it."""

    @property
    def sm_info(self) -> SMInfo: ...

    @property
    def planned_tables(self) -> Tables | None:
        """The tables that its SA answers from. The judge checks their SLs against a sample of queries."""

    def answer(self, query: bytes, source_lid: int) -> bytes | None:
        """The reply that an SA query would get, if any. The call must have no side effects."""


class RunningManager(abc.ABC):
    """A manager on one port, from its start until it ends."""

    short_cut: ShortCut | None = None
    announces_phases = False
    runs_inside = True
    """This is False for a client of `emu serve`, which a script neither starts nor stops."""
    can_drain = False

    def __init__(self, at: End, name: str) -> None:
        self.at = at
        self.name = name
        self.running = True
        self.was_stopped = False
        """Whether the script has stopped it, as opposed to its ending by itself."""
        self.was_polled = False
        """Whether it has been asked for its SMInfo since a manager last came or went."""
        self.polled_info: SMInfo | None = None
        self.survey: PathSurvey | None = None
        """What its SA last answered over the wire."""

    @abc.abstractmethod
    def stop(self) -> None:
        """Fall silent at once, and let go of the port. Only `Roster.end` calls this."""

    @abc.abstractmethod
    def work(self) -> Work: ...

    def smps_sent(self) -> int:
        """While this count rises, the manager is taken to be busy."""
        return self.work().smps_sent

    def report(self) -> Report:
        return Report(engine=self.name)

    @property
    def log(self) -> str:
        """What it has logged, if it keeps a log."""
        return ""

    def expected_smps(self, phase: str) -> int:
        """For a progress bar: the most SMPs that a phase will take, or 0 if that is not known."""
        return 0

    def request_sweep(self) -> None:
        raise UsageError(f"only emu's own manager and OpenSM can be asked to sweep, and not {self.name}")

    def request_detour(self, reason: str) -> None:  # noqa: B027
        """Have a manager that `can_drain` route again, since the set of drained parts has changed."""

    def prepare_for_losses(self) -> None:  # noqa: B027
        """Do now the work that many copies of this process would each do at their first fault."""

    @property
    def sm_info(self) -> SMInfo | None:
        """The manager's latest SMInfo. This is None if it gave no answer, or has yet to be asked."""
        return self.short_cut.sm_info if self.short_cut else self.polled_info

    @property
    def service_levels(self) -> ServiceLevels | None:
        """The SLs that its SA gives out, as far as is known. None means SL 0."""
        if self.short_cut is not None:
            planned = self.short_cut.planned_tables
            return planned.service_levels if planned else None
        return self.survey.levels if self.survey else None

    @property
    def is_master(self) -> bool:
        return (info := self.sm_info) is not None and info.state == ManagerState.MASTER

    @property
    def state(self) -> str:
        if (info := self.sm_info) is None:
            return "silent" if self.was_polled else "discovering"
        return ManagerState(info.state).name.lower() if info.state <= ManagerState.MASTER else "inactive"


class Roster:
    """The managers of one network."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self.running: list[RunningManager] = []
        """The oldest comes first."""
        self.last_ended: RunningManager | None = None
        """Only the last is kept, since each manager may hold a whole subnet's tables."""
        self.places: set[End] = set()
        """Every port on which a manager has run."""
        self.may_arrive: list[Callable[[], bool]] = []
        """For each program that could become a manager at any time, a test of whether it is still running."""
        self.will_arrive: dict[object, Callable[[], bool]] = {}
        """Such tests by process id, for the programs that are sure to become a manager and have not yet."""
        self.before_end: list[Callable[[RunningManager], None]] = []
        self.observers: list[Callable[[RunningManager, str, dict[str, Any]], None]] = []
        """Each is called with a manager, and with the kind and the details of an event that the manager announces."""
        self._work_of_the_ended = Work()
        self._logs_of_the_ended: dict[End, str] = {}
        self._sizes: dict[End, int] = {}
        self._sizes_as_of = -1
        """The network's count of changes when `_sizes` was last emptied."""

    @property
    def work(self) -> Work:
        return _total(self._work_of_the_ended, *(manager.work() for manager in self.running))

    @property
    def logs(self) -> dict[End, str]:
        """By port, what all the managers that have run there have logged."""
        ended = self._logs_of_the_ended
        return ended | {manager.at: ended.get(manager.at, "") + manager.log for manager in self.running}

    @property
    def main(self) -> RunningManager | None:
        """The manager whose subnet is judged by default: the `foremost` of those that run, or else the last to end."""
        return self.foremost(self.running) if self.running else self.last_ended

    def foremost(self, managers: Sequence[RunningManager]) -> RunningManager:
        """The likeliest master.

        The tests are, in order: its node is awake, its SMInfo says master, it reaches the most nodes, and its port's SM
        LID is that port's own LID. A tie goes to the manager that started last.
        """

        def standing(manager: RunningManager) -> tuple[bool, bool, int, bool]:
            port = self._network.port(manager.at)
            return port.device.awake, manager.is_master, self._size_at(manager.at), port.answers_to(port.sm_lid)

        return managers[0] if len(managers) == 1 else max(reversed(managers), key=standing)

    def by_subnet(self) -> list[list[RunningManager]]:
        """The managers whose nodes are awake, in one list for each connected piece of the fabric."""
        left = [manager for manager in self.running if self._network.devices[manager.at.guid].awake]
        if len(left) < 2:
            return [left] if left else []
        working = working_fabric(self._network)
        subnets = []
        while left:
            ends = {End(node.guid, port) for node, port in working.subnet(left[0].at).end_ports()} | {left[0].at}
            subnets.append([manager for manager in left if manager.at in ends])
            left = [manager for manager in left if manager.at not in ends]
        return subnets

    def require_vacant(self, at: End) -> None:
        if self._network.port(at).is_sm or any(manager.at == at for manager in self.running):
            raise UsageError(f"a manager is running already at {self._network.fabric.label(at)}")

    def add(self, manager: RunningManager) -> None:
        self.running.append(manager)
        self.places.add(manager.at)
        self._expire_polls()

    def end(self, manager: RunningManager) -> None:
        if not manager.running:
            return
        for observer in self.before_end:
            observer(manager)
        manager.running = False
        self.running.remove(manager)
        self.last_ended = manager
        manager.stop()
        self._logs_of_the_ended[manager.at] = self._logs_of_the_ended.get(manager.at, "") + manager.log
        self._work_of_the_ended = _total(self._work_of_the_ended, manager.work())
        self._expire_polls()

    def announce(self, manager: RunningManager, kind: str, details: dict[str, Any]) -> None:
        for observer in self.observers:
            observer(manager, kind, details)

    def _expire_polls(self) -> None:
        for manager in self.running:
            manager.was_polled = False

    def _size_at(self, at: End) -> int:
        """How many nodes working cables join to a port."""
        if self._sizes_as_of != self._network.changes:
            self._sizes_as_of = self._network.changes
            self._sizes = {}
        if at not in self._sizes:
            self._sizes[at] = len(working_fabric(self._network).hops_from(at))
        return self._sizes[at]
