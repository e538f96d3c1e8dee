"""Every kind of fault. The hunt's draws, the console's commands and the manual's list all come from this table."""

import functools
from collections.abc import Callable, Mapping
from typing import TypeAlias

import attrs

from emu.launch.launcher import Traits
from emu.scenario.faults import draws
from emu.scenario.faults.calls import Call, Fault
from emu.scenario.faults.draws import Picker

Settings: TypeAlias = Mapping[str, tuple[int | float | str, ...]]

_BLOCKS = ("net.faults", "net.hold", "net.slow", "net.firmware")


@attrs.frozen
class FaultKind:
    name: str
    call: str
    """A method of `net`, or a function of `study/hunt/helpers.py`, which is copied into the hunt's script."""
    summary: str
    draw: Callable[[Picker], draws.Choice | None]
    settings: Settings = attrs.Factory(dict)
    """Further keywords of the call, each with values that are worth trying."""
    inverse: str | None = None
    """The call that undoes the fault."""
    may_stay: bool = True
    """Whether a subnet can heal while the fault lasts, so that the fault need not be undone."""
    needs: str | None = None
    """The field of `Traits` that must be true of a manager before it can be expected to heal from this fault."""
    needs_partitions: bool = False
    """Whether it strikes P_Key or multicast tables, which a manager without partitions or groups leaves alone."""
    changes_shape: bool = False
    """Whether it leaves a fabric that an engine for one topology, such as ftree, may rightly refuse."""
    command: str | None = None
    """The console's name for the call, and its operands, each as `parameter:PLACEHOLDER`."""

    @property
    def is_block(self) -> bool:
        return self.call in _BLOCKS

    @property
    def strikes_packets(self) -> bool:
        """Whether it acts only on matching packets, and so may have no effect."""
        return self.call in ("net.faults", "net.hold")

    @property
    def is_left_behind(self) -> bool:
        """Whether the fault is there before the manager starts."""
        return self.call.startswith("net.leave_")

    @property
    def is_on_managers(self) -> bool:
        return self.call.endswith("_manager")

    def is_fair_to(self, traits: Traits) -> bool:
        if traits.on_wall_clock and self.is_on_managers:
            return False
        return self.needs is None or getattr(traits, self.needs)

    def drawn(self, pick: Picker) -> Fault | None:
        """A fault of this kind with random arguments, or None if nothing is left for it to strike."""
        if (choice := self.draw(pick)) is None:
            return None
        begin = Call(self.call, choice.arguments, {**pick.some_of(self.settings, 3), **choice.keywords})
        if self.inverse is None or (self.may_stay and not choice.must_end and pick.random.chance(0.4)):
            return Fault(self.name, begin)
        target = choice.arguments[: 1 if self.call.startswith("net.") else 2]  # a function takes `net` first
        return Fault(self.name, begin, Call(self.inverse, choice.undo or target))


_BRIEF_S = (2e-6, 2e-5, 2e-4, 1e-3, 5e-3, 0.1, 0.3)
"""Times from about one SMP's round trip to more than the default timeout of 0.2 s."""
_LATE: Settings = {"delay_s": (0.5, 3.0, 25.0, 90.0), "jitter_s": (2.0, 30.0)}
_IMPAIRED: Settings = {
    "loss": (0.02, 0.1, 0.3), "duplicate": (0.05, 0.5), "corrupt": (0.02, 0.1), "busy": (0.05, 0.3),
    "refuse": (0.01, 0.05), "delay_s": (1e-4, 0.19, 0.21, 0.9), "jitter_s": (1e-5, 0.25, 1.0),
}  # fmt: skip
_with_partitions = functools.partial(FaultKind, needs="reads_back", needs_partitions=True)

# fmt: off
KINDS = {kind.name: kind for kind in (
    FaultKind("cut", "net.cut", "break a cable where it lies", draws.cable,
              inverse="net.restore", command="Cut cable:PORT"),
    FaultKind("degrade", "net.degrade", "train a link at another rate", draws.cable,
              {"width": (1,), "speed": ("SDR", "FDR10")}, inverse="net.restore", command="Degrade cable:PORT"),
    FaultKind("flap", "net.flap", "take a link down and up again", draws.cable,
              {"times": (1, 2, 3), "down_s": _BRIEF_S, "up_s": _BRIEF_S}, command="Flap cable:PORT"),
    FaultKind("move", "net.move", "move a plug to a free port", draws.move,
              inverse="net.move", command="Move plug:PORT to:PORT"),
    FaultKind("swap", "net.swap", "exchange two plugs", draws.swap,
              inverse="net.swap", command="Swap plug:PORT other_plug:PORT"),
    FaultKind("crash", "net.crash", "turn a node off; it forgets everything", draws.node,
              inverse="net.revive", command="Crash node:NODE"),
    FaultKind("reboot", "net.reboot", "crash, wait, and revive", draws.node,
              {"down_s": (0.0, 0.0, 1e-3)}, command="Reboot node:NODE"),
    FaultKind("hang", "net.hang", "leave a node's links up, and have it answer nothing", draws.node,
              inverse="net.resume", may_stay=False, command="Hang node:NODE"),
    FaultKind("slow", "net.slow", "answer SMPs slowly, and drop what the queue cannot hold", draws.any_node,
              {"service_s": (1e-4, 0.01, 0.06, 0.3), "queue": (0, 1, 8)}, command="Slow node:NODE"),
    FaultKind("add-host", "net.add_host", "cable a new host to a free port", draws.new_host,
              inverse="net.remove", command="AddHost name:NAME at:PORT"),
    FaultKind("add-rack", "add_rack", "add hosts until the count of LIDs is a multiple of 64", draws.rack,
              changes_shape=True),
    FaultKind("impair", "net.faults", "lose, repeat, damage, refuse or delay packets", draws.some_packets,
              _IMPAIRED, command="Faults cable:[PORT]"),
    FaultKind("busy-once", "net.faults", "answer one Set as busy, once", draws.one_set),
    FaultKind("lost-request", "net.faults", "lose one request or its reply, and all its resends", draws.lost_request),
    FaultKind("refused-request", "net.faults", "refuse one request, and all its resends", draws.refused_request),
    FaultKind("lost-traps", "net.faults", "lose every trap", draws.traps),
    FaultKind("late-replies", "net.faults", "delay replies past their timeout", draws.replies, _LATE),
    FaultKind("hold", "net.hold", "keep packets back, and then let all go at once", draws.held_packets),
    FaultKind("old-lids", "net.leave_lids", "start with an earlier manager's LIDs, some held twice", draws.old_lids),
    FaultKind("edge-lid", "net.leave_lids", "start with a top LID at the edge of a block", draws.edge_lid),
    FaultKind("old-tables", "net.leave_tables", "start with tables that are not empty", draws.old_tables),
    FaultKind("restart-manager", "net.stop_manager", "stop the manager, and start a new one", draws.manager,
              inverse="net.start_manager", may_stay=False),
    FaultKind("move-manager", "net.stop_manager", "stop the manager, and start one elsewhere",
              functools.partial(draws.manager, moves=True), inverse="net.start_manager", may_stay=False),
    FaultKind("second-manager", "net.start_manager", "start another manager of the same kind", draws.second_manager,
              inverse="net.stop_manager"),
    FaultKind("join", "join_group", "have hosts join and leave a group", draws.group, needs="serves_groups"),
    FaultKind("drain", "drain", "drain a switch or a cable", draws.drained_part,
              inverse="undrain", needs="takes_options"),
    FaultKind("late-sets", "net.faults", "let Sets land long after they were given up", draws.sets,
              _LATE, needs="reads_back"),
    FaultKind("duplicate-guid", "net.duplicate_guid", "restart a node with the GUIDs of another", draws.twins,
              inverse="net.restore_guid", may_stay=False, needs="reads_back", command="Duplicate node:NODE like:NODE"),
    FaultKind("scribble", "net.scribble", "overwrite a port's field, a table or a lane map", draws.scribble,
              needs="reads_back"),
    FaultKind("lie", "net.firmware", "have a switch forget Sets, or give false values", draws.lie, needs="reads_back"),
    _with_partitions("scribble-services", "net.scribble", "overwrite P_Keys or groups",
                     draws.pkey_or_multicast_scribble),
    _with_partitions("lie-services", "net.firmware", "lie about P_Keys or groups", draws.pkey_or_multicast_lie),
    _with_partitions("impair-services", "net.faults", "impair the packets about P_Keys or groups",
                     draws.pkey_or_multicast_packets,
                     {"loss": (0.3, 1.0), "duplicate": (0.5,), "delay_s": (0.06, 0.5, 3.0, 25.0),
                      "jitter_s": (0.3, 30.0)}),
)}
# fmt: on
