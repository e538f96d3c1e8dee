"""Packets in words: those that a script has watched, and the last ones of a run."""

from collections.abc import Iterator

import attrs

from emu.base.text import printable
from emu.fabric.model import End, Fabric, Node
from emu.network.datapath.forwarding import TRACED
from emu.network.rules import Packet
from emu.scenario.emulation import Emulation
from emu.wire import mad


@attrs.define(repr=False)
class SeenPacket(Packet):
    """A copy, so changing it changes nothing on the wire."""

    time_ns: int

    def __str__(self) -> str:
        what = f"{len(self.data)} bytes of data" if self.kind == "data" else summary_of(self.data)
        to = f" to {self.destination.label}" if self.destination else ""
        return _line(self.time_ns, f"{what} from {self.source.label}{to}")


def summary_of(packet: bytes) -> str:
    """Of a MAD, such as `Get PortInfo of port 3`."""
    header, text = mad.read_header(packet), f"{mad.method_name(packet)} {mad.attribute_name(packet)}"
    if mad.is_smp(packet) and header.attribute in mad.MODIFIER_NAMES:
        text += f" of {mad.MODIFIER_NAMES[header.attribute]} {header.modifier}"
    return text + (f", {mad.status_text(status)}," if (status := mad.status_of(packet)) else "")


def node_along(fabric: Fabric, start: End, path: bytes) -> Node | None:
    """Where a directed path leads over the cables that are plugged in, working or not."""
    node = fabric.nodes.get(start.guid)
    for hop, port in enumerate(path[1:]):
        if node is None or port not in node.links or not (node.is_switch or (hop, port) == (0, start.port)):
            return None
        node = fabric.nodes[node.links[port].peer_guid]
    return node


def last_packets(emulation: Emulation, count: int) -> Iterator[str]:
    """From the trace, which costs a run nothing. It has no senders, so nodes are named only if one port sent SMPs."""
    senders = set(emulation.managers.places)
    fabric = emulation.network.fabric
    guids = (driver.attachment.guid for driver in emulation.drivers)
    senders.update(fabric.end(guid) for guid in guids if _holds(fabric, guid))
    sent = [(time_ns, data) for time_ns, data in emulation.network.trace.latest() if time_ns <= emulation.kernel.now_ns]
    for time_ns, data in sorted(sent, key=lambda each: each[0])[-count:]:
        if len(data) != mad.MAD_BYTES:
            source_lid, lid, level, size, _ = TRACED.unpack(data)
            yield _line(time_ns, f"{size} bytes of data from LID {source_lid} to LID {lid} on SL {level}")
        elif data[mad.CLASS_AT] != mad.CLASS_DIRECTED:
            yield _line(time_ns, f"{summary_of(data)} by LID")
        else:
            path = mad.directed_path(data)
            node = node_along(fabric, min(senders), path) if len(senders) == 1 else None
            way = "from" if data[mad.METHOD_AT] & mad.RESPONSE_BIT else "to"
            yield _line(time_ns, f"{summary_of(data)} {way} {f'{node.label} at ' if node else ''}{mad.path_text(path)}")


def _holds(fabric: Fabric, port_guid: int) -> bool:
    return any(node.address(port).guid == port_guid for node, port in fabric.end_ports())


def _line(time_ns: int, text: str) -> str:
    return printable(f"{time_ns / 1e9:.9f} s  {text}")
