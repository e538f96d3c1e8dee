"""The subnet database: what a manager carries from one sweep to the next, grouped by the phase that writes it.

A node gets a *strike* each time that it is found not to hold what it had acknowledged. After three strikes in a row it
is a *liar*: the manager warns of it, and routes around it if that is possible.
"""

import collections
import enum
from typing import TYPE_CHECKING

import attrs

from emu.base.errors import EmuError
from emu.fabric.model import Fabric
from emu.manager.configure.lid_assignment import LidManager
from emu.manager.configure.p_keys import PKeyManager
from emu.manager.configure.programming import Programmer
from emu.manager.discovery.exploration import Discovery, Suspects
from emu.manager.settings import ManagerSettings
from emu.routing.contract import Routing

if TYPE_CHECKING:
    from emu.manager.configure.multicast import MulticastManager
    from emu.routing.updates.memory import TurnMemory

_STRIKES_OF_A_LIAR = 3


class RarePath(enum.StrEnum):
    """A branch of the manager that few runs take. A hunt lists those that none of its seeds reached."""

    BATCH_GIVEN_UP = "a sweep is given up for a newer trap"
    MORE_ROUNDS = "loss earns a request more rounds"
    REVISIT_FAILED = "a partial discovery falls back to a whole one"
    CONTRADICTION = "two answers contradict each other"
    DUPLICATE_GUID = "two nodes share a GUID"
    CHANGE_WITHOUT_TRAP = "a light sweep finds a change"
    WRONG_TABLE = "read-back finds a wrong table"
    WRONG_PORT = "read-back finds a wrong port"
    LIAR = "a node is named for lying"
    ADOPTION = "a new manager keeps the tables that it finds"
    HANDOVER = "a master hands over"
    TAKEOVER = "a standby loses its master"
    TWO_MASTERS = "two masters meet"
    LARGER_SIDE = "the other side of a merge keeps its LIDs"


@attrs.define(eq=False, repr=False)
class Discovered:
    """The nodes and cables, as the last heavy sweep found them."""

    view: Fabric | None = None
    discovery: Discovery | None = None
    """The replies that the view was made from."""
    can_revisit: bool = False
    """Whether the next sweep may update `discovery` (see `discovery/revisit.py`), and need not start from scratch.

    Read-back clears this if it finds a port that differs.
    """
    all_active: bool = False
    """Whether the sweep got every reply, and left every port of the view with its LID and Active."""


@attrs.define(eq=False, repr=False)
class Routes:
    """What `configure/planning.py` has chosen to install."""

    routing: Routing | None = None
    from_engine: Routing | None = None
    """The routing as the engine gave it.

    Unlike `routing`, its fabric lacks the cables of drained parts and of liars.
    """
    provisional: bool = False
    """Whether every routing so far was made while part of the subnet had not answered."""
    error: EmuError | None = None
    """Why the last view could not be given LIDs, or could not be routed."""
    unroutable: Fabric | None = None
    """The fabric that the engine last refused, so that it is not asked again."""
    took_over: bool = False
    """Whether the switches held an earlier manager's tables, and read-back has yet to be told so."""


class SubnetDatabase:
    def __init__(self, settings: ManagerSettings) -> None:
        self.settings = settings
        self.rare_paths: set[RarePath] = set()
        """The rare paths that were taken since the last heavy sweep ended."""
        self.clear()

    def clear(self) -> None:
        """Forget the subnet. A standby does so, since its master's LIDs and tables are the ones to keep."""
        self.discovered = Discovered()
        self.suspects: Suspects = {}
        self.lids = LidManager()
        self.routes = Routes()
        self.programmer = Programmer()
        self.turns: TurnMemory | None = None
        """The channel dependencies of the installed routes, kept so that the next update need not work them out."""
        self.unwritten: set[int] = set()
        """The GUIDs of the nodes whose tables the last sweep could not read or write."""
        self.p_keys = PKeyManager()
        self.multicast: MulticastManager | None = None
        """This is None until there are partitions, or signs that hosts use multicast."""
        self.strikes = collections.Counter[int]()
        """By GUID, how many times in a row a node was found not to hold what it had acknowledged."""

    @property
    def liars(self) -> list[int]:
        """The GUIDs of the nodes that keep acknowledging Sets without applying them."""
        in_view = self.discovered.view.nodes if self.discovered.view else {}
        return sorted(guid for guid, count in self.strikes.items() if count >= _STRIKES_OF_A_LIAR and guid in in_view)

    def start_multicast(self) -> "MulticastManager":
        if self.multicast is None:
            from emu.manager.configure.multicast import MulticastManager  # noqa: PLC0415 - importing it takes 8 ms

            self.multicast = MulticastManager(self.settings)
            found = self.discovered
            if found.view is not None and found.discovery is not None:
                self.multicast.take_view(found.view, found.discovery, self.p_keys)
        return self.multicast
