"""How a kind of manager is started, and what may fairly be expected of it.

A `Launcher` starts any number of managers of one kind. Each is a `RunningManager`, which is all that the judge sees.
"""

import abc
import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import attrs
import trio

from emu.base.enums import NodeKind
from emu.base.errors import UsageError
from emu.fabric.model import End
from emu.judge.managers import Report, Roster, RunningManager, Work
from emu.manager.settings import ManagerSettings
from emu.network.network import Network
from emu.wire import mad
from emu.wire.attributes import NodeInfo


class NotStartedError(UsageError):
    """A manager's program is missing, or refused its command line. No other seed would fare better."""


class LaunchContext(NamedTuple):
    """What every manager of one emulation is started with."""

    network: Network
    nursery: trio.Nursery
    roster: Roster
    settings: ManagerSettings
    cleanup: contextlib.ExitStack
    """The emulation closes this when it ends."""


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Traits:
    """What a hunt or a study may expect of a kind of manager."""

    heals_within_s: float
    """How long after the last fault it must have healed the subnet."""
    reads_back: bool = False
    """Whether it mends what others write to devices, and copes with devices that acknowledge Sets but ignore them."""
    takes_options: bool = False
    """Whether it follows the options of a run: the engine, the LMC, partitions, the order of discovery and so on."""
    takes_limits: bool = False
    """Whether it follows at least the options for the window, the timeout and the retries of SMPs."""
    takes_priority: bool = False
    serves_groups: bool = False
    """Whether it lets hosts join multicast groups."""
    names_engine: bool = False
    """Whether it brings its own choice of engine, which may suit only one shape of fabric."""
    announces_phases: bool = False
    reports_failures: bool = False
    """Whether its report says what went wrong, so that a plain run needs no history of writes."""
    on_wall_clock: bool = False
    """Whether it runs outside virtual time, so that no run of it can be repeated."""
    can_fork: bool = True
    """Whether it goes on working in a fork of this process."""


class Launcher(abc.ABC):
    name: str
    traits: Traits

    def for_many_runs(self) -> "Launcher":
        """A launcher whose managers can run side by side in several processes, without sharing a file."""
        return self

    def arguments(self) -> list[str]:
        """What must follow the options on emu's command line to choose this manager."""
        return []

    def fingerprint(self) -> Sequence[object]:
        """Values that decide how the manager behaves, and are equal in any process.

        A study resumes only if they match.
        """
        return []

    def with_backtraces(self) -> "Launcher":
        """A launcher whose managers give a backtrace when they crash, if one can be had."""
        return self

    @abc.abstractmethod
    def start(self, context: LaunchContext, at: End, priority: int | None) -> None:
        """Start one manager, and add it to the roster. `priority` overrides the run's and the manager's default."""


class ObservedManager(RunningManager):
    """A manager that reports nothing. Its order of discovery is read from the NodeInfo replies that reach its port."""

    def __init__(self, network: Network, at: End, name: str) -> None:
        super().__init__(at, name)
        self._guids_by_path: dict[bytes, int] = {}
        self._found_from: dict[int, int] = {}
        self._listener = network.attach(at)
        self._listener.listen(self._on_packet)

    def stop(self) -> None:
        self._listener.stop_listening(self._on_packet)

    def report(self) -> Report:
        return Report(engine=self.name, found_from=dict(self._found_from))

    def _on_packet(self, packet: bytes, source_lid: int) -> None:
        if packet[mad.CLASS_AT] != mad.CLASS_DIRECTED or mad.attribute_of(packet) != mad.NODE_INFO:
            return
        if packet[mad.METHOD_AT] == mad.GET_RESPONSE and not mad.status_of(packet):
            info = NodeInfo.unpack(packet[mad.SMP_DATA])
            path = mad.directed_path(packet)
            self._guids_by_path[path] = info.node_guid
            if info.node_type == NodeKind.SWITCH:
                self._found_from.setdefault(info.node_guid, self._guids_by_path.get(path[:-1], 0))


class ServedManager(RunningManager):
    """A program that no launcher started, and that has claimed a port: a client of `emu serve`, or of `run_program`.

    Its SMPs are no part of a run's own statistics.
    """

    runs_inside = False

    def __init__(self, network: Network, roster: Roster, at: End, name: str, smps_sent: Callable[[], int]) -> None:
        super().__init__(at, name)
        self._network = network
        self._roster = roster
        self._smps_sent = smps_sent
        self._port = network.attach(at)
        self._port.set_is_sm(True)

    def stop(self) -> None:
        self._port.set_is_sm(any(other.at == self.at for other in self._roster.running))
        self._network.changes += 1

    def work(self) -> Work:
        return Work()

    def smps_sent(self) -> int:
        return self._smps_sent()
