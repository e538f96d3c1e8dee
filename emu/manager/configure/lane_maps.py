"""The requests that write and read a node's SL-to-VL tables."""

from collections.abc import Iterator

import numpy as np

from emu.base.limits import SERVICE_LEVELS
from emu.fabric.tables import ByteArray, Tables, lanes_from_host
from emu.mad.requests import Request
from emu.manager.discovery.survey import SeenNode
from emu.wire import attributes, port_info
from emu.wire.attributes import ALL_INPUT_PORTS, ALL_OUTPUT_PORTS
from emu.wire.mad import GET, SET, SL_TO_VL_TABLE

_OWN_LANE_EACH = {
    code: bytes(level % lanes for level in range(SERVICE_LEVELS)) for code, lanes in port_info.DATA_LANES.items()
}


def own_lane_each(info: bytes) -> bytes:
    """SL n on lane n, wrapping at the lanes that a port with this PortInfo has."""
    return _OWN_LANE_EACH.get(port_info.VL_CAPACITY.read(info), _OWN_LANE_EACH[1])


def host_lanes(host: SeenNode, port: int, tables: Tables) -> bytes:
    given = lanes_from_host(tables, *host.links[port][:2]) if port in host.links else None
    return given or own_lane_each(host.infos[port])


def host_request(host: SeenNode, port: int, tables: Tables) -> Request:
    data = attributes.pack_lanes(host_lanes(host, port, tables))
    return Request(host.paths[port], SET, SL_TO_VL_TABLE, 0, data, None, host)


def switch_requests(switch: SeenNode, given: ByteArray | None) -> Iterator[Request]:
    """As few Sets as will do, none of which undoes another: one in all, one for an output, or one for a pair."""

    def write(modifier: int, lanes: bytes) -> Request:
        return Request(switch.path, SET, SL_TO_VL_TABLE, modifier, attributes.pack_lanes(lanes), None, switch)

    if given is None:
        yield write(ALL_INPUT_PORTS | ALL_OUTPUT_PORTS, own_lane_each(switch.infos[0]))
        return
    wanted = _usual_maps(switch)
    inputs, outputs = (min(len(wanted), size) for size in given.shape[:2])
    wanted[:inputs, :outputs] = given[:inputs, :outputs]
    for output in range(len(wanted)):
        if (wanted[:, output] == wanted[0, output]).all():
            yield write(ALL_INPUT_PORTS | output, wanted[0, output].tobytes())
        else:
            yield from (write(source << 8 | output, wanted[source, output].tobytes()) for source in range(len(wanted)))


def read_requests(switch: SeenNode, into: dict[int, ByteArray]) -> Iterator[Request]:
    """For each pair of cabled ports. Inputs that are not read are taken to be like the first that is."""
    maps = into[switch.guid] = _usual_maps(switch)

    def store(pairs: tuple[list[int], int], data: bytes) -> None:
        maps[pairs] = np.frombuffer(attributes.unpack_lanes(data), np.uint8)

    for output in sorted(switch.links):
        sources = sorted(switch.links.keys() - {output})
        unread = [port for port in range(len(maps)) if port not in sources]
        for source in sources:
            pairs = [source, *unread] if source == sources[0] else [source], output
            yield Request(switch.path, GET, SL_TO_VL_TABLE, source << 8 | output, b"", store, pairs)


def _usual_maps(switch: SeenNode) -> ByteArray:
    side = switch.node_info.port_count + 1
    return np.tile(np.frombuffer(own_lane_each(switch.infos[0]), np.uint8), (side, side, 1))
