"""What faults can strike in one fabric."""

from collections import Counter

from emu.fabric.model import End, Fabric, Node


class Targets:
    """Each has a name that a script can use."""

    def __init__(self, fabric: Fabric, manager: End) -> None:
        self.fabric, self.manager = fabric.subnet(manager), manager
        self._name_counts = Counter(node.name.strip() for node in fabric.nodes.values())
        nodes = self.fabric.nodes
        self.switches, self.hosts = self.fabric.switches, self.fabric.hosts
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

    def name(self, node: Node) -> str:
        plain = node.name and self._name_counts[node.name.strip()] == 1 and not node.name.startswith("0x")
        return node.name if plain else f"{node.guid:#018x}"

    def port(self, end: End) -> str:
        node = self.fabric.nodes[end.guid]
        text = f"{self.name(node)}:{end.port}"
        return f"{node.guid:#018x}:{end.port}" if text in self._name_counts else text
