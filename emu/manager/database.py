"""The subnet database: what a manager carries from one sweep to the next, in parts by the step that writes each."""

import collections
from typing import TYPE_CHECKING

import attrs

from emu.base.errors import EmuError
from emu.fabric.model import Fabric
from emu.manager.configure.addressing import Addresses
from emu.manager.configure.partitioning import PKeyPlan
from emu.manager.configure.programming import Programmer
from emu.manager.discovery.exploration import Discovery
from emu.manager.discovery.survey import Place
from emu.manager.rare import RarePath
from emu.manager.settings import ManagerSettings
from emu.routing.contract import Routing

if TYPE_CHECKING:
    from emu.manager.configure.multicast import Multicast
    from emu.routing.updates.memory import TurnMemory

_STRIKES_OF_A_LIAR = 3


class Discovered:
    """The nodes and cables, as the heavy sweep found them."""

    def __init__(self) -> None:
        self.view: Fabric | None = None
        self.discovery: Discovery | None = None
        """The replies that the view was made from."""
        self.can_revisit = False
        """Whether `discovery` holds wherever no switch reports a change. Read-back clears it if a port differs."""
        self.all_active = False
        """Whether the last sweep got every answer, and left every port of the view addressed and Active."""
        self.suspects: dict[int, frozenset[Place]] = {}
        """For each GUID that has answered in two places, the ports behind which it is believed."""


class Routes:
    """What `configure/planning.py` has chosen to install."""

    def __init__(self) -> None:
        self.routing: Routing | None = None
        self.from_engine: Routing | None = None
        """The routing as the engine gave it, whose fabric lacks the cables that are avoided."""
        self.provisional = False
        """Whether every routing so far was made while part of the subnet had not answered."""
        self.error: EmuError | None = None
        """Why the last view could not be addressed or routed."""
        self.unroutable: Fabric | None = None
        """The fabric that the engine last refused, so that it is not asked again."""
        self.took_over = False
        """Whether the switches held an earlier manager's tables, and read-back has yet to be told."""


class Installed:
    """What the programming phase has written to the devices."""

    def __init__(self) -> None:
        self.programmer = Programmer()
        self.turns: TurnMemory | None = None
        """The turns of the installed routes, kept so that the next update need not work them out again."""
        self.unwritten: set[int] = set()
        """The nodes whose tables the last sweep could not read or write."""


@attrs.define(eq=False, repr=False)
class SubnetDatabase:
    discovered: Discovered = attrs.Factory(Discovered)
    addresses: Addresses = attrs.Factory(Addresses)
    routes: Routes = attrs.Factory(Routes)
    installed: Installed = attrs.Factory(Installed)
    p_keys: PKeyPlan = attrs.Factory(PKeyPlan)
    multicast: "Multicast | None" = None
    """It is None until there are partitions, or signs that hosts use multicast."""
    strikes: collections.Counter[int] = attrs.Factory(collections.Counter)
    """By GUID, how many times in a row a sweep or read-back found that a node did not hold what it had acknowledged."""
    rare_paths: set[RarePath] = attrs.Factory(set)
    """The rare paths that were taken since the last sweep ended."""

    @property
    def liars(self) -> list[int]:
        in_view = self.discovered.view.nodes if self.discovered.view else {}
        return sorted(guid for guid, count in self.strikes.items() if count >= _STRIKES_OF_A_LIAR and guid in in_view)

    def start_multicast(self, settings: ManagerSettings) -> "Multicast":
        if self.multicast is None:
            from emu.manager.configure.multicast import Multicast  # noqa: PLC0415 - it takes 8 ms

            self.multicast = Multicast(settings)
            found = self.discovered
            if found.view is not None and found.discovery is not None:
                self.multicast.take_view(found.view, found.discovery, self.p_keys, ())
        return self.multicast

    def forget_subnet(self) -> None:
        """Another manager is in charge, and its LIDs and tables are the ones to keep."""
        blank = SubnetDatabase(rare_paths=self.rare_paths)
        for field in attrs.fields(SubnetDatabase):
            setattr(self, field.name, getattr(blank, field.name))
