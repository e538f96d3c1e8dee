"""The cables, ports and nodes that faults can strike in a fabric, and the random choice among them for one run."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from emu.base.randomness import Stream
from emu.fabric.model import Cable, End, Fabric, Node
from emu.launch.launcher import Traits

_SPARE_MANAGERS = 3


class SentRequest(NamedTuple):
    """A request that the manager sent while it brought the intact fabric up."""

    method: str
    attribute: str
    node_guid: int
    modifier: int
    earlier: int
    """How many requests with other data had gone to the same node, attribute and modifier before."""


class Targets:
    """The parts of the manager's subnet, and for each a name that means only it in a script."""

    def __init__(self, fabric: Fabric, manager: End) -> None:
        self.fabric = fabric.subnet(manager)
        self.manager = manager
        self.lid_count = len(list(self.fabric.end_ports()))
        """How many LIDs the subnet takes with an LMC of 0."""
        self.requests: list[list[SentRequest]] = []
        """The requests of a bring-up, in lists of those that are likely to come from one line of the manager's code."""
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
        """Each of these has the switch's port as its end `a`."""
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
        """The name of the port that holds the LID: port 0 of a switch, or else the given one."""
        return self.port(End(node.guid, 0 if node.is_switch else port))


class Picker:
    """Draws the targets of one run's faults, and gives None when it draws one that is taken.

    No two faults share a cable, a free port or a node, so that any subset of a plan can run.
    """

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
        """From one to `most` of the keywords, each with one of its values."""
        names = self.random.sample(list(choices), self.random.between(1, min(most, len(choices)))) if choices else []
        return {name: self.random.choice(choices[name]) for name in names}

    def take(self, target: object) -> bool:
        """Mark a target as taken, and return whether it was still free."""
        was_free = target not in self.taken
        self.taken.add(target)
        return was_free
