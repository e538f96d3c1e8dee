"""Where a program attaches, and what it is told there in place of a real host's sysfs."""

import os
import sys

from emu.base.errors import UsageError
from emu.fabric.model import End, Fabric
from emu.network.devices.agent import Agent
from emu.network.devices.hardware import DevicePort
from emu.serve.protocol import LID_AND_STATE, VENDOR, Ask, Control
from emu.wire import mad, port_info
from emu.wire.attributes import NodeInfo

_NAME_BYTES = 31  # the library cuts SIM_HOST to this
_FIRMWARE = 1


def port_named(fabric: Fabric, field: bytes) -> End | None:
    """None if the program names no node."""
    name = field.partition(b"\0")[0]
    if len(name) == _NAME_BYTES:
        fitting = [node for node in fabric.nodes.values() if os.fsencode(node.name).startswith(name)]
        if len(fitting) == 1:
            return fabric.end(fitting[0])
    return fabric.end(os.fsdecode(name)) if name else None


def name_for_client(port: DevicePort, asked: bytes) -> bytes:
    """The library announces the node unless it gets back the name that it asked for."""
    return (asked if asked[0] else os.fsencode(port.device.node.label))[:_NAME_BYTES]


def answer(agent: Agent, port: DevicePort, request: Control) -> bytes:
    def get(attribute: int, modifier: int = 0) -> bytes:
        return agent.getters[attribute](port, modifier, b"")

    node_info = NodeInfo.unpack(get(mad.NODE_INFO))
    match request.ask:
        case Ask.PORT:
            return LID_AND_STATE.pack(port.lid, port.state)
        case Ask.VENDOR:
            return VENDOR.pack(node_info.vendor_id, node_info.device_id, node_info.revision, _FIRMWARE)
        case Ask.GID:
            return port_info.GID_PREFIX.read(port.info).to_bytes(8) + node_info.port_guid.to_bytes(8)
        case Ask.GUID:
            return node_info.node_guid.to_bytes(8, sys.byteorder)
        case Ask.NODE_INFO:
            # The library takes a port's GUID to be the node's plus the port number, and OpenSM needs the true one.
            node_info.node_guid = (node_info.port_guid - port.number) % (1 << 64)
            return node_info.pack()
        case Ask.PORT_INFO:
            return get(mad.PORT_INFO, request.port_number if request.port_number in port.device.ports else 0)
        case Ask.PARTITIONS:
            return get(mad.PKEY_TABLE)
    raise UsageError(f"there is no control request of type {request.ask}")
