"""What faults can strike in one fabric, and the choice among it for one run."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from emu.base.randomness import Stream
from emu.fabric.model import Cable, End, Fabric, Node
from emu.launch.launcher import Traits

_SPARE_MANAGERS = 3


class SentRequest(NamedTuple):
    """One that the manager sent while it brought the intact fabric up."""

    method: str
    attribute: str
    node_guid: int
    modifier: int
    earlier: int
    """How many others, with other data, had gone to the same place before."""


class Targets:
    """Each has a name that a script can use."""

    def __init__(self, fabric: Fabric, manager: End) -> None:
        self.fabric = fabric.subnet(manager)
        self.manager = manager
        self.lid_count = len(list(self.fabric.end_ports()))
        """With one for each port."""
        self.requests: list[list[SentRequest]] = []
        """Those of each list are likely to come from one line of the manager's code."""
        self._name_counts = Counter(node.name.strip() for node in fabric.nodes.values())
        nodes = self.fabric.nodes
        self.switches = self.fabric.switches
        self.hosts = self.fabric.hosts
        self.cables = list(self.fabric.cables())
        self.trunks = [
            cable for cable in self.cables if nodes[cable.a.guid].is_switch and nodes[cable.b.guid].is_switch
        ]
        self.host_cables = [
            self.fabric.cable((switch, port))
            for switch in self.switches
            for port, link in sorted(switch.links.items())
            if not nodes[link.peer_guid].is_switch
        ]
        """With the switch's port as `a`."""
        self.free_ports = [
            End(switch.guid, port)
            for switch in self.switches
            for port in range(1, switch.port_count + 1)
            if port not in switch.links
        ]

    @property
    def adapts(self) -> bool:
        """Whether the manager writes port groups. One that does not cannot be expected to look after them."""
        return any(alike[0][:2] == ("Set", "ARGroupTable") for alike in self.requests)

    def name(self, node: Node) -> str:
        plain = node.name and self._name_counts[node.name.strip()] == 1 and not node.name.startswith("0x")
        return node.name if plain else f"{node.guid:#018x}"

    def port(self, end: End) -> str:
        node = self.fabric.nodes[end.guid]
        text = f"{self.name(node)}:{end.port}"
        return f"{node.guid:#018x}:{end.port}" if text in self._name_counts else text

    def own_port(self, node: Node, port: int) -> str:
        """The one that has the node's address, given any of its ports."""
        return self.port(End(node.guid, 0 if node.is_switch else port))


class Picker:
    """No two faults share a cable, a free port or a node, so that any subset of a plan can run."""

    def __init__(self, targets: Targets, random: Stream, traits: Traits) -> None:
        self.targets = targets
        self.random = random
        self.traits = traits
        # A manager that reads nothing back cannot be expected to notice what its own node has forgotten.
        self.taken: set[object] = set() if traits.reads_back else {targets.manager.guid}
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

    def some_of(self, choices: Mapping[str, Sequence[Any]], most: int) -> dict[str, Any]:
        names = self.random.sample(list(choices), self.random.between(1, min(most, len(choices)))) if choices else []
        return {name: self.random.choice(choices[name]) for name in names}

    def once(self, what: str) -> bool:
        """True only the first time that it is asked."""
        is_first = what not in self.taken
        self.taken.add(what)
        return is_first
