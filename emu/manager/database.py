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


@attrs.define
class Discovered:
    """The nodes and cables, as the heavy sweep found them."""

    view: Fabric | None = None
    discovery: Discovery | None = None
    """The replies that the view was made from."""
    can_revisit: bool = False
    """Whether `discovery` still holds wherever no switch reports a change. Read-back clears it if a port differs."""
    all_active: bool = False
    """Whether the last sweep got every answer, and left every port of the view addressed and Active."""
    suspects: dict[int, frozenset[Place]] = attrs.Factory(dict)
    """For each GUID that has answered in two places, the ports behind which it is believed."""


@attrs.define
class Routes:
    """What `configure/planning.py` has chosen to install."""

    routing: Routing | None = None
    from_engine: Routing | None = None
    """The routing as the engine gave it, whose fabric lacks the cables that are avoided."""
    provisional: bool = False
    """Whether every routing so far was made while part of the subnet had not answered."""
    error: EmuError | None = None
    """Why the last view could not be addressed or routed."""
    unroutable: Fabric | None = None
    """The fabric that the engine last refused, so that it is not asked again."""
    took_over: bool = False
    """Whether the switches held an earlier manager's tables, and read-back has yet to be told."""


@attrs.define
class Installed:
    """What the programming phase has written to the devices."""

    programmer: Programmer = attrs.Factory(Programmer)
    turns: "TurnMemory | None" = None
    """The turns of the installed routes, kept so that the next update need not work them out again."""
    unwritten: set[int] = attrs.Factory(set)
    """The nodes whose tables the last sweep could not read or write."""


@attrs.define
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
