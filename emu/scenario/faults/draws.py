"""How the hunt chooses the arguments of each kind of fault. `kinds.py` names the calls that take them.

A *draw* is a function that takes a `Picker`, and gives a `Choice`, or None if it found no free target for its fault. A
seed fixes the sequence of random numbers that the draws consume. So adding, removing or reordering a use of
`pick.random` gives every seed different faults.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from emu.base.limits import LFT_BLOCK_ENTRIES, MAX_UNICAST_LID
from emu.base.randomness import Stream
from emu.fabric.model import Cable, End, Fabric, Node
from emu.launch.launcher import Traits
from emu.scenario.faults.calls import Code, call
from emu.wire.adaptive import LIDS_PER_BLOCK
from emu.wire.attributes import ALL_INPUT_PORTS, ALL_OUTPUT_PORTS, pkey_modifier

_SPARE_MANAGERS = 3
"""How many ports are set aside for faults that move the manager or start another."""
_WRITTEN = ("PortInfo", "SwitchInfo", "LinearForwardingTable", "SLtoVLMappingTable")
_ASKED = ("NodeInfo", *_WRITTEN, "SMInfo")
_ADAPTIVE = ("ARInfo", "ARGroupTable", "ARLinearForwardingTable")
_PKEYS_AND_MFT = ("PKeyTable", "MulticastForwardingTable")
_SENT_LATER = (
    ("Get", "SMInfo"), ("Set", "SMInfo"), ("TrapRepress", "Notice"), ("Report", "Notice"), ("GetResp", "PathRecord"),
    ("Get", "LinearForwardingTable"), ("Set", "MulticastForwardingTable"), ("GetResp", "MCMemberRecord"),
)  # fmt: skip
"""The methods and attributes that a manager may send later, even if it sent none during the bring-up."""
_MAX_JOINING = 5  # hosts that join one multicast group
_NET = Code("net")


class SentRequest(NamedTuple):
    """A request that the manager sent while it brought the intact fabric up."""

    method: str
    attribute: str
    node_guid: int
    modifier: int
    earlier: int
    """How many different requests with this attribute and modifier had gone to the node before."""


class Targets:
    """The parts of the manager's subnet that a fault can strike, and an unambiguous name for each in a script."""

    def __init__(self, fabric: Fabric, manager: End) -> None:
        self.fabric = fabric.subnet(manager)
        self.manager = manager
        self.lid_count = len(list(self.fabric.end_ports()))
        """How many LIDs the subnet takes with an LMC of 0."""
        self.requests: list[list[SentRequest]] = []
        """The requests of a bring-up, grouped so that each list probably comes from one line of the manager's code."""
        self._name_counts = Counter(node.name.strip() for node in fabric.nodes.values())
        nodes = self.fabric.nodes
        self.switches = self.fabric.switches
        self.hosts = self.fabric.hosts
        self.cables = list(self.fabric.cables())
        self.trunks = [
            cable for cable in self.cables if nodes[cable.a.guid].is_switch and nodes[cable.b.guid].is_switch
        ]
        """The cables between two switches."""
        self.host_cables = [
            self.fabric.cable((switch, port))
            for switch in self.switches
            for port, link in sorted(switch.links.items())
            if not nodes[link.peer_guid].is_switch
        ]
        """The cables between a switch and a host. End `a` of each is the switch's port."""
        self.free_ports = [
            End(switch.guid, port)
            for switch in self.switches
            for port in range(1, switch.port_count + 1)
            if port not in switch.links
        ]

    @property
    def adapts(self) -> bool:
        """Whether the manager writes the port groups of adaptive routing.

        If not, it cannot be expected to mend them.
        """
        return any(alike[0][:2] == ("Set", "ARGroupTable") for alike in self.requests)

    def name(self, node: Node) -> str:
        plain = node.name and self._name_counts[node.name.strip()] == 1 and not node.name.startswith("0x")
        return node.name if plain else f"{node.guid:#018x}"

    def port(self, end: End) -> str:
        node = self.fabric.nodes[end.guid]
        text = f"{self.name(node)}:{end.port}"
        return f"{node.guid:#018x}:{end.port}" if text in self._name_counts else text

    def own_port(self, node: Node, port: int) -> str:
        """The name of the port that holds the LID: port 0 of a switch, or else the given one."""
        return self.port(End(node.guid, 0 if node.is_switch else port))


class Picker:
    """Draws the targets of one run's faults. A method gives None if the target that it draws is already taken.

    No two faults share a cable, a free port or a node, so that any subset of a run's faults can be run by itself.
    """

    def __init__(self, targets: Targets, random: Stream, traits: Traits) -> None:
        self.targets = targets
        self.random = random
        self.traits = traits
        # A manager that reads nothing back cannot be expected to notice what its own node has forgotten.
        self.taken: set[object] = set() if traits.reads_back else {targets.manager.guid}
        self.duplicated: set[int] = set()
        """The GUIDs of the nodes on either side of a duplicate-GUID fault."""
        ends = [End(node.guid, port) for node, port in targets.fabric.end_ports() if node.guid != targets.manager.guid]
        self.spare_manager_ports = random.sample(ends, min(len(ends), _SPARE_MANAGERS))
        self.manager_nodes = {end.guid for end in (targets.manager, *self.spare_manager_ports)}

    def cable_among(self, cables: Sequence[Cable]) -> Cable | None:
        if not cables:
            return None
        cable = self.random.choice(cables)
        return cable if self.take(min(cable.a, cable.b)) else None

    def cable(self) -> str | None:
        targets = self.targets
        cable = self.cable_among(targets.trunks if targets.trunks and self.random.chance(0.6) else targets.cables)
        return targets.port(cable.a) if cable else None

    def free_port(self) -> str | None:
        free = self.targets.free_ports
        return self.targets.port(end) if free and self.take(end := self.random.choice(free)) else None

    def any_node(self) -> Node:
        """A switch or a host, whether or not it is taken."""
        among = self.targets.switches if self.random.chance(0.65) else self.targets.hosts
        return self.random.choice(among or self.targets.hosts or self.targets.switches)

    def node(self, among: Sequence[Node] = ()) -> Node | None:
        node = self.random.choice(among) if among else self.any_node()
        return node if self.take(node.guid) else None

    def some_of(self, choices: Mapping[str, Sequence[Any]], most: int) -> dict[str, Any]:
        """At least one and at most `most` of the keywords in `choices`, each with one of its values."""
        names = self.random.sample(list(choices), self.random.between(1, min(most, len(choices)))) if choices else []
        return {name: self.random.choice(choices[name]) for name in names}

    def take(self, target: object) -> bool:
        """Mark a target as taken, and return whether it was still free."""
        was_free = target not in self.taken
        self.taken.add(target)
        return was_free


class Choice(NamedTuple):
    """The arguments that were drawn for a fault's call."""

    arguments: tuple[Any, ...] = ()
    keywords: Mapping[str, Any] = {}
    undo: tuple[Any, ...] | None = None
    """The arguments of the call that undoes the fault, if they are not just the fault's target."""
    must_end: bool = False
    """Whether this fault must be undone, even if others of its kind may stay to the end of the run."""


def cable(pick: Picker) -> Choice | None:
    return Choice((port,)) if (port := pick.cable()) else None


def node(pick: Picker) -> Choice | None:
    chosen = pick.node()
    return Choice((pick.targets.name(chosen),), must_end=chosen.guid in pick.manager_nodes) if chosen else None


def any_node(pick: Picker) -> Choice:
    return Choice((pick.targets.name(pick.any_node()),))


def move(pick: Picker) -> Choice | None:
    moved = pick.cable_among(pick.targets.host_cables)
    to = pick.free_port()
    if moved is None or to is None:
        return None
    plug = pick.targets.port(moved.a)
    return Choice((plug, to), undo=(to, plug))


def swap(pick: Picker) -> Choice | None:
    among = pick.random.choice((pick.targets.host_cables, pick.targets.trunks))
    first, second = pick.cable_among(among), pick.cable_among(among)
    if first is None or second is None:
        return None
    plugs = pick.targets.port(first.a), pick.targets.port(second.a)
    return Choice(plugs, undo=plugs, must_end=among is pick.targets.trunks)


def new_host(pick: Picker) -> Choice | None:
    at = pick.free_port()
    return Choice((f"added-host-{len(pick.taken)}",), {"at": at}) if at else None


def rack(pick: Picker) -> Choice | None:
    """Add a switch, and enough hosts that the top LID is the first of an LFT block. That is slow, so it is rare."""
    if not (pick.take("rack") and pick.random.chance(0.4) and (split := pick.cable_among(pick.targets.host_cables))):
        return None
    return Choice((_NET, pick.targets.port(split.a)), {"hosts": -(pick.targets.lid_count + 1) % LFT_BLOCK_ENTRIES})


def twins(pick: Picker) -> Choice | None:
    """Two nodes of one kind, the first of which gets the GUIDs of the second."""
    among = pick.random.choice((pick.targets.hosts, pick.targets.switches))
    twin, like = pick.node(among), pick.node(among)
    if twin is None or like is None or twin.guid in pick.manager_nodes:
        return None
    pick.duplicated |= {twin.guid, like.guid}
    return Choice((pick.targets.name(twin),), {"like": pick.targets.name(like)})


def drained_part(pick: Picker) -> Choice | None:
    if pick.targets.switches and pick.random.chance(0.5):
        part = pick.targets.name(switch) if (switch := pick.node(pick.targets.switches)) else None
    else:
        part = pick.targets.port(trunk.a) if (trunk := pick.cable_among(pick.targets.trunks)) else None
    return Choice((_NET, part)) if part else None


def manager(pick: Picker, moves: bool = False) -> Choice | None:
    if (moves and not pick.spare_manager_ports) or not pick.take("manager"):
        return None
    at = pick.targets.port(pick.targets.manager)
    return Choice((at,), undo=(pick.targets.port(pick.spare_manager_ports.pop()) if moves else at,))


def second_manager(pick: Picker) -> Choice | None:
    if not pick.spare_manager_ports:
        return None
    priority = {"priority": pick.random.choice((0, 7, 15))} if pick.traits.takes_priority else {}
    return Choice((pick.targets.port(pick.spare_manager_ports.pop()),), priority)


def old_lids(pick: Picker) -> Choice | None:
    count = pick.targets.lid_count
    top_lid = min(pick.random.between(count, 3 * count + LFT_BLOCK_ENTRIES), MAX_UNICAST_LID)
    return Choice((top_lid,), {"shared": pick.random.choice((0, 0, 1, 3))}) if pick.take("LIDs") else None


def edge_lid(pick: Picker) -> Choice | None:
    """A top LID that is the first or the last entry of an LFT block."""
    block = pick.targets.lid_count // LFT_BLOCK_ENTRIES + pick.random.between(1, 2)
    top_lid = min(block * LFT_BLOCK_ENTRIES - pick.random.choice((0, 0, 1)), MAX_UNICAST_LID)
    return Choice((top_lid,)) if pick.take("LIDs") else None


def old_tables(pick: Picker) -> Choice | None:
    top_lid = min(pick.random.between(1, 2 * pick.targets.lid_count + LFT_BLOCK_ENTRIES), MAX_UNICAST_LID)
    return Choice((top_lid,)) if pick.targets.switches and pick.take("tables") else None


def some_packets(pick: Picker) -> Choice:
    scope = pick.random.below(3)
    if scope == 0:
        return Choice(keywords={"attribute": _attribute(pick, (*_ASKED, "Notice"))})
    if scope == 1 and (port := pick.cable()):
        return Choice(keywords={"cable": port, "one_way": pick.random.chance(0.5)})
    return Choice()


def traps(pick: Picker) -> Choice:
    return Choice(keywords={"loss": 1.0, "method": "Trap"})


def one_set(pick: Picker) -> Choice:
    attribute = _attribute(pick, (*_WRITTEN[:3], "LinearForwardingTable", "LinearForwardingTable"))
    number = pick.random.between(1, max(1, len(pick.targets.switches) // 2))
    return Choice(keywords={"busy": 1.0, "method": "Set", "attribute": attribute, "where": call("only_number", number)})


def request_match(pick: Picker, request: SentRequest) -> dict[str, Any]:
    """The keywords that match this very request, each time that it is sent."""
    return {
        "method": request.method,
        "attribute": request.attribute,
        "destination": pick.targets.name(pick.targets.fabric.nodes[request.node_guid]),
        "where": call("one_request", request.earlier, modifier=request.modifier),
    }


def lost_request(pick: Picker) -> Choice:
    """Lose one request, or else its reply, so that a Set takes effect and its sender never knows."""
    random = pick.random
    method, attribute = _any_request(pick, _SENT_LATER)
    method = "GetResp" if method in ("Get", "Set") and random.chance(0.25) else method
    where = call("one_request", random.below(len(pick.targets.switches) + 1))
    return Choice(keywords={"loss": 1.0, "method": method, "attribute": attribute, "where": where})


def refused_request(pick: Picker) -> Choice:
    random = pick.random
    method, attribute = _any_request(pick, tuple(each for each in _SENT_LATER if each[0] in ("Get", "Set")))
    where = call("one_request", random.below(len(pick.targets.switches) + 1))
    effect = random.choice(("refuse", "busy"))
    return Choice(keywords={effect: 1.0, "method": method, "attribute": attribute, "where": where})


def sets(pick: Picker) -> Choice:
    scope = {"destination": pick.targets.name(pick.any_node())} if pick.random.chance(0.4) else {}
    return Choice(keywords={"method": "Set", "attribute": _attribute(pick, _WRITTEN), **scope})


def replies(pick: Picker) -> Choice:
    return Choice(keywords={"method": "GetResp", "attribute": _attribute(pick, _ASKED)})


def held_packets(pick: Picker) -> Choice:
    """Sets are held only if the manager reads back, since nothing else shows a Set that lands after its timeout."""
    method = pick.random.choice(("Get", "GetResp", *["Set"] * pick.traits.reads_back))
    return Choice(keywords={"method": method, "attribute": _attribute(pick, _ASKED)})


def pkey_or_multicast_packets(pick: Picker) -> Choice:
    return Choice(keywords={"attribute": pick.random.choice((*_PKEYS_AND_MFT, "MCMemberRecord", "MCMemberRecord"))})


def scribble(pick: Picker) -> Choice:
    target = pick.any_node()
    random = pick.random
    choices = _false_values(pick)
    attribute, fields = random.choice(choices if target.is_switch else choices[:-2])
    if target.is_switch and pick.targets.adapts and random.chance(0.6):
        attribute, fields = _false_groups(pick, target)
        blocks = {"ARGroupTable": 2, "ARLinearForwardingTable": pick.targets.lid_count // LIDS_PER_BLOCK + 1}
        return Choice((pick.targets.own_port(target, 0), attribute, random.below(blocks.get(attribute, 1))), fields)
    port = random.choice(sorted(target.links) or [1])
    is_per_link = fields.keys().isdisjoint(("lid", "sm_lid", "lmc", "subnet_prefix"))
    modifier = {
        "PortInfo": port if is_per_link else 0,
        "SLtoVLMappingTable": random.choice((ALL_INPUT_PORTS | ALL_OUTPUT_PORTS, 1 << 8 | port)),
        "LinearForwardingTable": random.below(len(pick.targets.fabric.nodes) // LFT_BLOCK_ENTRIES + 1),
    }.get(attribute, 0)
    return Choice((pick.targets.own_port(target, port), attribute, modifier), fields)


def lie(pick: Picker) -> Choice | None:
    if pick.targets.adapts and pick.random.chance(0.4):
        return _firmware(pick, _ADAPTIVE, *_false_groups(pick, pick.random.choice(pick.targets.switches)))
    wrong_node = pick.some_of({"local_port": (0, 1, 2), "port_count": (0, 1, 254), "node_type": (0, 1)}, 1)
    return _firmware(pick, _WRITTEN, *pick.random.choice(_false_values(pick) + [("NodeInfo", wrong_node)] * 3))


def pkey_or_multicast_lie(pick: Picker) -> Choice | None:
    return _firmware(pick, _PKEYS_AND_MFT, pick.random.choice(_PKEYS_AND_MFT), _false_block(pick))


def pkey_or_multicast_scribble(pick: Picker) -> Choice:
    target = pick.any_node()
    random = pick.random
    port = random.choice(sorted(target.links) or [1])
    choices: list[tuple[str, int, dict[str, Any]]] = [
        ("PKeyTable", 0, _false_block(pick)),
        ("PKeyTable", pkey_modifier(port, 0), _false_block(pick)),
        ("PortInfo", port, {"enforcement": random.choice((0, 4, 8, 12))}),
        ("MulticastForwardingTable", 0, _false_block(pick)),
        ("MulticastForwardingTable", random.below(3), _false_block(pick)),
    ]
    attribute, modifier, fields = random.choice(choices if target.is_switch else choices[:1])
    return Choice((pick.targets.own_port(target, port), attribute, modifier), fields)


def group(pick: Picker) -> Choice | None:
    random = pick.random
    cables = pick.targets.host_cables
    if not cables:
        return None
    joining = random.sample(cables, random.between(min(2, len(cables)), min(_MAX_JOINING, len(cables))))
    arguments = _NET, f"ff12::{random.between(1, 3)}", [pick.targets.port(each.b) for each in joining]
    return Choice(arguments, {"leaving": random.choice((0, 0, 1, len(joining)))})


def _attribute(pick: Picker, among: tuple[str, ...]) -> str:
    """One of these attributes. If the manager writes port groups, those of adaptive routing are candidates too."""
    return pick.random.choice(among + _ADAPTIVE * pick.targets.adapts)


def _any_request(pick: Picker, others: tuple[tuple[str, str], ...]) -> tuple[str, str]:
    """The method and the attribute of a request that was seen in the bring-up, or else a pair from `others`."""
    if pick.targets.requests and pick.random.chance(0.75):
        return pick.random.choice(pick.targets.requests)[0][:2]
    return pick.random.choice(others)


def _false_values(pick: Picker) -> list[tuple[str, dict[str, Any]]]:
    """Attributes of a switch, each with values that it should not have. All but the last two suit a host too."""
    random = pick.random
    lids = len(pick.targets.fabric.nodes) + 2
    return [
        ("PortInfo", {"lid": random.below(lids)}),
        ("PortInfo", {"sm_lid": random.below(lids)}),
        ("PortInfo", random.choice(({"lmc": 2}, {"lid": 1000 + random.below(100)}))),
        ("PortInfo", {"subnet_prefix": random.choice((0, 0xFEC0 << 48))}),
        ("PortInfo", {"state": 1}),
        ("PortInfo", {"operational_vls": random.between(1, 3)}),
        ("PortInfo", {"neighbour_mtu": random.between(1, 4)}),
        ("PortInfo", {"head_of_queue_life": random.choice((0, 1, 31))}),
        ("SLtoVLMappingTable", {"lanes": Code(f"bytes([{random.choice((0, 1, 15))}]) * 16")}),
        ("SwitchInfo", {"linear_top": random.below(2 * lids), "port_state_change": random.chance(0.5)}),
        ("LinearForwardingTable", {"ports": Code(f"bytes([{random.choice((1, 2, 3, 255))}]) * 64")}),
    ]


def _false_groups(pick: Picker, switch: Node) -> tuple[str, dict[str, Any]]:
    """An attribute of adaptive routing, with values that it should not have."""
    random = pick.random
    ports = sorted(switch.links) or [1]
    members = tuple(sorted(random.sample(ports, random.between(0, min(len(ports), 3)))))
    entry = {"states": random.choice((1, 1, 2)), "groups": random.below(4)}
    entry |= {"ports": random.choice(ports)} if random.chance(0.3) else {}
    choices: list[tuple[str, dict[str, Any]]] = [
        ("ARInfo", random.choice(({"enabled": False}, {"enabled": True}, {"enabled": True, "sl_mask": 2}))),
        ("ARGroupTable", {"groups": Code(f"[{members}] * 2")}),
        ("ARLinearForwardingTable", {name: Code(f"[{value}] * {LIDS_PER_BLOCK}") for name, value in entry.items()}),
    ]
    return random.choice(choices)


def _false_block(pick: Picker) -> dict[str, Any]:
    """A table block of one repeated word. As P_Keys it gives wrong rights, and as an MFT none, all or some ports."""
    word = pick.random.choice(("0000", "ffff", "7fff", "8001", "0006", "001a"))
    return {"data": Code(f'bytes.fromhex("{word}") * 32')}


def _firmware(pick: Picker, forgotten: tuple[str, ...], misreported: str, fields: dict[str, Any]) -> Choice | None:
    """Firmware for a switch that reports `fields` in `misreported`, or ignores Sets of an attribute in `forgotten`."""
    random = pick.random
    if not pick.targets.switches:
        return None
    lies = (
        call("misreports", misreported, **fields) if random.chance(0.4) else call("forgets", random.choice(forgotten))
    )
    return Choice((pick.targets.name(random.choice(pick.targets.switches)), lies))
