"""Every kind of fault that a hunt can draw. A kind is one function, which picks its targets and gives its calls."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from emu.base.limits import LFT_BLOCK_ENTRIES
from emu.base.randomness import Stream
from emu.fabric.model import Cable, End, Node
from emu.scenario.faults.kinds import FAULT_KINDS, FaultKind
from emu.study.hunt.plan import Call, Code, Fault, call
from emu.study.hunt.targets import Targets
from emu.wire.attributes import ALL_INPUT_PORTS, ALL_OUTPUT_PORTS
from emu.wire.partition_keys import keys_modifier

_WRITTEN = ("PortInfo", "SwitchInfo", "LinearForwardingTable", "SLtoVLMappingTable")
_ASKED = ("NodeInfo", *_WRITTEN, "SMInfo")
_SERVICE_TABLES = ("PKeyTable", "MulticastForwardingTable")
_SPARE_MANAGERS = 3
_MOST_JOINING = 5


class Picker:
    """No two faults share a cable, a free port or a node, so that any subset of a plan can run."""

    def __init__(self, targets: Targets, random: Stream, spare_manager: bool) -> None:
        """With `spare_manager`, the manager's own node is left alone."""
        self.targets, self.random = targets, random
        self.taken: set[object] = {targets.manager.guid} if spare_manager else set()
        self.duplicated: set[int] = set()
        ends = [End(node.guid, port) for node, port in targets.fabric.end_ports() if node.guid != targets.manager.guid]
        self.spare_manager_ports = random.sample(ends, min(len(ends), _SPARE_MANAGERS))
        self.manager_nodes = {end.guid for end in (targets.manager, *self.spare_manager_ports)}

    def cable_among(self, cables: Sequence[Cable]) -> Cable | None:
        if not cables or min((cable := self.random.choice(cables)).a, cable.b) in self.taken:
            return None
        self.taken.add(min(cable.a, cable.b))
        return cable

    def cable(self) -> str | None:
        targets = self.targets
        cable = self.cable_among(targets.trunks if targets.trunks and self.random.chance(0.6) else targets.cables)
        return targets.port(cable.a) if cable else None

    def free_port(self) -> str | None:
        free = self.targets.free_ports
        if not free or (end := self.random.choice(free)) in self.taken:
            return None
        self.taken.add(end)
        return self.targets.port(end)

    def any_node(self) -> Node:
        targets = self.targets
        return self.random.choice(
            (targets.switches if self.random.chance(0.65) else targets.hosts) or targets.hosts or targets.switches
        )

    def node(self, among: Sequence[Node] = ()) -> Node | None:
        node = self.random.choice(among) if among else self.any_node()
        if node.guid in self.taken:
            return None
        self.taken.add(node.guid)
        return node

    def some_of(self, choices: dict[str, Sequence[Any]], most: int) -> dict[str, Any]:
        names = self.random.sample(list(choices), self.random.between(1, min(most, len(choices)))) if choices else []
        return {name: self.random.choice(choices[name]) for name in names}

    def perhaps(self, inverse: Call) -> Call | None:
        return inverse if self.random.chance(0.6) else None


def _declared(kind: FaultKind, pick: Picker) -> Fault | None:
    node = None if kind.target == "cable" else pick.any_node() if kind.is_block else pick.node()
    target = pick.cable() if kind.target == "cable" else node and pick.targets.name(node)
    if not target:
        return None
    begin = call(kind.verb, target, **pick.some_of(dict(kind.settings), 3))
    if kind.inverse is None:
        return Fault(begin, is_block=kind.is_block)
    must_end = not kind.may_stay or (node is not None and node.guid in pick.manager_nodes)
    return Fault(begin, call(kind.inverse, target) if must_end else pick.perhaps(call(kind.inverse, target)))


def _move(pick: Picker) -> Fault | None:
    cable, to = pick.cable_among(pick.targets.host_cables), pick.free_port()
    if cable is None or to is None:
        return None
    plug = pick.targets.port(cable.a)
    return Fault(call("move", plug, to), pick.perhaps(call("move", to, plug)))


def _swap(pick: Picker) -> Fault | None:
    among = pick.random.choice((pick.targets.host_cables, pick.targets.trunks))
    first, second = pick.cable_among(among), pick.cable_among(among)
    if first is None or second is None:
        return None
    swap = call("swap", pick.targets.port(first.a), pick.targets.port(second.a))
    return Fault(swap, swap if among is pick.targets.trunks else pick.perhaps(swap))


def _add_host(pick: Picker) -> Fault | None:
    at, name = pick.free_port(), f"added-host-{len(pick.taken)}"
    return Fault(call("add_host", name, at=at), pick.perhaps(call("remove", name))) if at else None


def _duplicate_guid(pick: Picker) -> Fault | None:
    among = pick.random.choice((pick.targets.hosts, pick.targets.switches))
    node, like = pick.node(among), pick.node(among)
    if node is None or like is None or node.guid in pick.manager_nodes:
        return None
    pick.duplicated |= {node.guid, like.guid}
    name = pick.targets.name(node)
    return Fault(call("duplicate_guid", name, like=pick.targets.name(like)), call("restore_guid", name))


def _restart_manager(pick: Picker, moves: bool = False) -> Fault | None:
    if "manager" in pick.taken or (moves and not pick.spare_manager_ports):
        return None
    pick.taken.add("manager")
    at = pick.targets.port(pick.targets.manager)
    to = pick.targets.port(pick.spare_manager_ports.pop()) if moves else at
    return Fault(call("stop_manager", at=at), call("start_manager", at=to))


def _second_manager(pick: Picker) -> Fault | None:
    if not pick.spare_manager_ports:
        return None
    at = pick.targets.port(pick.spare_manager_ports.pop())
    begin = call("start_manager", at=at, priority=pick.random.choice((0, 7, 15)))
    return Fault(begin, pick.perhaps(call("stop_manager", at=at)))


def _on_packets(**keywords: Any) -> Fault:
    return Fault(call("faults", **keywords), is_block=True)


def _impair(pick: Picker) -> Fault:
    chances = {"loss": (0.02, 0.1, 0.3), "duplicate": (0.05, 0.5), "corrupt": (0.02, 0.1), "busy": (0.05, 0.3)}
    keywords = pick.some_of({**chances, "delay_s": (1e-4, 0.19, 0.21, 0.9), "jitter_s": (1e-5, 0.25, 1.0)}, 2)
    scope = pick.random.below(3)
    if scope == 0:
        keywords["attribute"] = pick.random.choice((*_ASKED, "Notice"))
    elif scope == 1 and (cable := pick.cable()):
        keywords |= {"cable": cable, "one_way": pick.random.chance(0.5)}
    return _on_packets(**keywords)


def _busy_once(pick: Picker) -> Fault:
    attribute = pick.random.choice((*_WRITTEN[:3], "LinearForwardingTable", "LinearForwardingTable"))
    number = pick.random.between(1, max(1, len(pick.targets.switches) // 2))
    return _on_packets(busy=1.0, method="Set", attribute=attribute, where=Code(f"only_number({number})"))


def _late(pick: Picker, method: str) -> Fault:
    attribute = pick.random.choice(_WRITTEN if method == "Set" else _ASKED)
    scope = {"destination": pick.targets.name(pick.any_node())} if method == "Set" and pick.random.chance(0.4) else {}
    lateness = pick.some_of({"delay_s": (0.5, 3.0, 25.0, 90.0), "jitter_s": (2.0, 30.0)}, 2)
    return _on_packets(method=method, attribute=attribute, **scope, **lateness)


def _hold(pick: Picker) -> Fault:
    method = pick.random.choice(("Get", "Set", "GetResp"))
    return Fault(call("hold", attribute=pick.random.choice(_ASKED), method=method), is_block=True)


def _false_values(pick: Picker) -> list[tuple[str, dict[str, Any]]]:
    """Attributes of a switch, each with values that it should not have. The first few suit a host too."""
    random, lids = pick.random, len(pick.targets.fabric.nodes) + 2
    return [
        ("PortInfo", {"lid": random.below(lids)}),
        ("PortInfo", {"sm_lid": random.below(lids)}),
        ("PortInfo", random.choice(({"lmc": 2}, {"lid": 1000 + random.below(100)}))),
        ("PortInfo", {"state": 1}),
        ("SLtoVLMappingTable", {"lanes": Code(f"bytes([{random.choice((0, 1, 15))}]) * 16")}),
        ("SwitchInfo", {"linear_top": random.below(2 * lids), "port_state_change": random.chance(0.5)}),
        ("LinearForwardingTable", {"ports": Code(f"bytes([{random.choice((1, 2, 3, 255))}]) * 64")}),
    ]


def _scribble(pick: Picker) -> Fault:
    node, random = pick.any_node(), pick.random
    attribute, fields = random.choice(_false_values(pick)[: None if node.is_switch else -2])
    port = random.choice(sorted(node.links) or [1])
    modifier = {
        "PortInfo": port if "state" in fields else 0,
        "SLtoVLMappingTable": random.choice((ALL_INPUT_PORTS | ALL_OUTPUT_PORTS, 1 << 8 | port)),
        "LinearForwardingTable": random.below(len(pick.targets.fabric.nodes) // LFT_BLOCK_ENTRIES + 1),
    }.get(attribute, 0)
    at = pick.targets.port(End(node.guid, 0 if node.is_switch else port))
    return Fault(Call("scribble", (Code("net"), at, attribute, *[modifier] * bool(modifier)), fields))


def _lie(pick: Picker) -> Fault | None:
    if not pick.targets.switches:
        return None
    name = pick.targets.name(pick.random.choice(pick.targets.switches))
    program = Call("forgets", (pick.random.choice(_WRITTEN),))
    if pick.random.chance(0.4):
        wrong_node = (
            "NodeInfo",
            pick.some_of({"local_port": (0, 1, 2), "port_count": (0, 1, 254), "node_type": (0, 1)}, 1),
        )
        attribute, fields = pick.random.choice([*_false_values(pick), wrong_node, wrong_node])
        program = Call("misreports", (attribute,), fields)
    return Fault(call("firmware", name, Code(program)), is_block=True)


def _join(pick: Picker) -> Fault | None:
    random, cables = pick.random, pick.targets.host_cables
    if not cables:
        return None
    joining = random.sample(cables, random.between(min(2, len(cables)), min(_MOST_JOINING, len(cables))))
    arguments = Code("net"), f"ff12::{random.between(1, 3)}", [pick.targets.port(cable.b) for cable in joining]
    return Fault(Call("join_group", arguments, {"leaving": random.choice((0, 0, 1, len(joining)))}))


def _false_block(pick: Picker) -> dict[str, Any]:
    """As P_Keys: none, or too many rights, or too few. As ports of groups: none, all, or some."""
    word = pick.random.choice(("0000", "ffff", "7fff", "8001", "0006", "001a"))
    return {"data": Code(f'bytes.fromhex("{word}") * 32')}


def _scribble_on_services(pick: Picker) -> Fault:
    node, random = pick.any_node(), pick.random
    port = random.choice(sorted(node.links) or [1])
    at = pick.targets.port(End(node.guid, 0 if node.is_switch else port))
    choices: list[tuple[str, int, dict[str, Any]]] = [
        ("PKeyTable", 0, _false_block(pick)),
        ("PKeyTable", keys_modifier(port, 0), _false_block(pick)),
        ("PortInfo", port, {"enforcement": random.choice((0, 4, 8, 12))}),
        ("MulticastForwardingTable", 0, _false_block(pick)),
        ("MulticastForwardingTable", random.below(3), _false_block(pick)),
    ]
    attribute, modifier, fields = random.choice(choices[: None if node.is_switch else 1])
    return Fault(Call("scribble", (Code("net"), at, attribute, *[modifier] * bool(modifier)), fields))


def _lie_on_services(pick: Picker) -> Fault | None:
    if not pick.targets.switches:
        return None
    name, attribute = pick.targets.name(pick.random.choice(pick.targets.switches)), pick.random.choice(_SERVICE_TABLES)
    program = Call("forgets", (attribute,))
    if pick.random.chance(0.4):
        program = Call("misreports", (attribute,), _false_block(pick))
    return Fault(call("firmware", name, Code(program)), is_block=True)


def _impair_services(pick: Picker) -> Fault:
    effects = {"loss": (0.3, 1.0), "duplicate": (0.5,), "delay_s": (0.06, 0.5, 3.0, 25.0), "jitter_s": (0.3, 30.0)}
    attribute = pick.random.choice((*_SERVICE_TABLES, "MCMemberRecord", "MCMemberRecord"))
    return _on_packets(attribute=attribute, **pick.some_of({**effects}, 2))


class Kind(NamedTuple):
    draw: Callable[[Picker], Fault | None]
    always_strikes: bool = True
    """A fault on packets may meet none."""
    fair_to_all: bool = True
    """False if only a manager that reads devices back, or that can share a subnet with emu's, could heal from it."""
    needs_partitions: bool = False
    """A manager that has none, and has heard of no group, does not look after those tables."""


KINDS = {
    **{kind.verb: Kind(functools.partial(_declared, kind)) for kind in FAULT_KINDS},
    "move": Kind(_move),
    "swap": Kind(_swap),
    "add-host": Kind(_add_host),
    "impair": Kind(_impair, always_strikes=False),
    "busy-once": Kind(_busy_once, always_strikes=False),
    "lost-traps": Kind(lambda pick: _on_packets(loss=1.0, method="Trap"), always_strikes=False),
    "hold": Kind(_hold, always_strikes=False, fair_to_all=False),
    "late-sets": Kind(functools.partial(_late, method="Set"), always_strikes=False, fair_to_all=False),
    "late-replies": Kind(functools.partial(_late, method="GetResp"), always_strikes=False, fair_to_all=False),
    "duplicate-guid": Kind(_duplicate_guid, fair_to_all=False),
    "scribble": Kind(_scribble, fair_to_all=False),
    "lie": Kind(_lie, fair_to_all=False),
    "join": Kind(_join, fair_to_all=False),
    "scribble-services": Kind(_scribble_on_services, fair_to_all=False, needs_partitions=True),
    "lie-services": Kind(_lie_on_services, fair_to_all=False, needs_partitions=True),
    "impair-services": Kind(_impair_services, always_strikes=False, fair_to_all=False, needs_partitions=True),
    "restart-manager": Kind(_restart_manager, fair_to_all=False),
    "move-manager": Kind(functools.partial(_restart_manager, moves=True), fair_to_all=False),
    "second-manager": Kind(_second_manager, fair_to_all=False),
}
