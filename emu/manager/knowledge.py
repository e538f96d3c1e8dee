"""What a manager carries from one sweep to the next."""

import collections
from typing import TYPE_CHECKING

import attrs

from emu.base.errors import EmuError
from emu.fabric.model import Fabric
from emu.manager.configure.partitioning import PKeyPlan
from emu.manager.configure.programming import Programmer
from emu.manager.discovery.exploration import Discovery
from emu.manager.discovery.survey import Place
from emu.manager.rare import RarePath
from emu.routing.contract import Routing

if TYPE_CHECKING:
    from emu.manager.configure.multicast import Multicast
    from emu.manager.settings import ManagerSettings
    from emu.routing.updates.memory import TurnMemory

_STRIKES_OF_A_LIAR = 3


@attrs.define
class Knowledge:
    view: Fabric | None = None
    discovery: Discovery | None = None
    """What the view was made from."""
    can_revisit: bool = False
    """Whether `discovery` still holds wherever no switch reports a change."""
    is_running: bool = False
    """Whether the last sweep got every answer, and left every port of the view addressed and Active."""
    routing: Routing | None = None
    routed: Routing | None = None
    """As the engine gave it: its fabric lacks the cables that are avoided."""
    provisional: bool = False
    """Whether every routing so far was made while part of the subnet had not answered."""
    routing_error: EmuError | None = None
    unroutable: Fabric | None = None
    lids: dict[int, int] = attrs.Factory(dict)
    suspects: dict[int, frozenset[Place]] = attrs.Factory(dict)
    programmer: Programmer = attrs.Factory(Programmer)
    turns: "TurnMemory | None" = None
    unwritten: set[int] = attrs.Factory(set)
    """The nodes whose tables the last sweep could not read or write."""
    multicast: "Multicast | None" = None
    """None until there are partitions, or signs of multicast."""
    p_keys: PKeyPlan = attrs.Factory(PKeyPlan)
    took_over: bool = False
    ports_with_lmc: int = 0
    strikes: collections.Counter[int] = attrs.Factory(collections.Counter)
    """By GUID: how many times in a row a node did not hold what it had acknowledged."""
    rare_paths: set[RarePath] = attrs.Factory(set)
    """Those taken since the last sweep ended."""

    @property
    def liars(self) -> list[int]:
        in_view = self.view.nodes if self.view else {}
        return sorted(guid for guid, count in self.strikes.items() if count >= _STRIKES_OF_A_LIAR and guid in in_view)

    def start_multicast(self, settings: "ManagerSettings") -> "Multicast":
        if self.multicast is None:
            from emu.manager.configure.multicast import Multicast

            self.multicast = Multicast(settings)
            if self.view is not None and self.discovery is not None:
                self.multicast.take_view(self.view, self.discovery, self.p_keys, ())
        return self.multicast

    def forget_subnet(self) -> None:
        """Another manager is in charge, and its LIDs and tables are the ones to keep."""
        blank = Knowledge(rare_paths=self.rare_paths)
        for field in attrs.fields(Knowledge):
            setattr(self, field.name, getattr(blank, field.name))
