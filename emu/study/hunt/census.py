"""Which requests a manager sends. A fault that is aimed at one of these is sure to strike."""

from emu.fabric.model import Node
from emu.network.rules import Packet
from emu.scenario.faults.picking import SentRequest
from emu.wire import mad
from emu.wire.attributes import ALL_INPUT_PORTS, ALL_OUTPUT_PORTS

_MOST_OF_A_SORT = 256


class Census:
    def __init__(self) -> None:
        self._data_by_place: dict[tuple[str, str, int, int], set[bytes]] = {}
        self._by_sort: dict[tuple[object, ...], list[SentRequest]] = {}

    @property
    def requests(self) -> list[list[SentRequest]]:
        """One list for each sort, such as the second Set of a host's PortInfo."""
        return [self._by_sort[sort] for sort in sorted(self._by_sort)]

    def note(self, packet: Packet) -> bool:
        """For `where=`. It matches nothing."""
        node = packet.destination
        if packet.kind != "smp" or not mad.is_get_or_set(packet.data) or node is None:
            return False
        method, attribute, modifier = str(packet.method), str(packet.attribute), packet.modifier or 0
        sent = self._data_by_place.setdefault((method, attribute, node.guid, modifier), set())
        if packet.data[mad.SMP_DATA] not in sent and attribute in mad.ATTRIBUTE_NAMES.values():
            is_own_port = attribute == "PortInfo" and node.is_switch and not _port_in(modifier)
            sort = (
                (method, attribute) if method == "Get" else (method, attribute, node.is_switch, is_own_port, len(sent))
            )
            if _carries_traffic(node, attribute, modifier):
                alike = self._by_sort.setdefault(sort, [])
                alike += [SentRequest(method, attribute, node.guid, modifier, len(sent))] * (
                    len(alike) < _MOST_OF_A_SORT
                )
            sent.add(packet.data[mad.SMP_DATA])
        return False


def _port_in(modifier: int) -> int:
    return modifier & 0xFF


def _carries_traffic(node: Node, attribute: str, modifier: int) -> bool:
    """Nothing comes of it if a request about an idle port fails."""
    port = _port_in(modifier)
    if node.is_switch and attribute == "PortInfo":
        return not port or port in node.links
    if node.is_switch and attribute == "SLtoVLMappingTable":
        entry = _port_in(modifier >> 8)
        is_entered = bool(modifier & ALL_INPUT_PORTS) or (entry in node.links and entry != port)
        return is_entered and (bool(modifier & ALL_OUTPUT_PORTS) or port in node.links)
    return True
