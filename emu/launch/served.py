"""A manager that no launcher started: a program that claims its port while it is served, or is run to its end."""

from collections.abc import Callable

from emu.fabric.model import End
from emu.judge.managers import Roster, RunningManager, Work
from emu.network.network import Network


class ServedManager(RunningManager):
    """Its SMPs are no part of a run's own statistics."""

    runs_inside = False

    def __init__(self, network: Network, roster: Roster, at: End, name: str, smps_sent: Callable[[], int]) -> None:
        super().__init__(at, name)
        self._network = network
        self._roster = roster
        self._smps_sent = smps_sent
        self._port = network.attach(at)
        self._port.claim_manager(True)

    def stop(self) -> None:
        self._port.claim_manager(any(other.at == self.at for other in self._roster.running))
        self._network.changes += 1

    def work(self) -> Work:
        return Work()

    def smps_sent(self) -> int:
        return self._smps_sent()
