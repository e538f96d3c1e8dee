"""The light sweep: asking each switch for its SwitchInfo, whose PortStateChange tells whether a link has changed."""

from collections.abc import Collection

from emu.mad.requests import Request
from emu.manager.batches import Batch, ChangeSeenError, Steps
from emu.manager.database import SubnetDatabase
from emu.manager.discovery.exploration import LOCAL_PATH, SeenNode
from emu.wire import mad
from emu.wire.attributes import SwitchInfo
from emu.wire.port_info import state_of


def light_sweep(db: SubnetDatabase, left_out: Collection[int] = ()) -> Steps[bool]:
    """Ask the manager's own port and each switch that is not `left_out`. Return True if all is as it was."""
    view = db.discovered.view
    discovery = db.discovered.discovery
    if view is None or view.origin is None or discovery is None or view.origin.guid not in discovery.nodes:
        return False

    def on_own_port(before: bytes, data: bytes) -> None:
        if state_of(data) != state_of(before):
            raise ChangeSeenError

    def on_switch_info(switch: SeenNode, data: bytes) -> None:
        info = SwitchInfo.unpack(data)
        if info.port_state_change:
            raise ChangeSeenError
        if db.programmer.lft_top(switch.guid) not in (None, info.linear_top):
            db.strikes[switch.guid] += 1
            raise ChangeSeenError

    own_guid, own_port = view.origin
    own_info = discovery.nodes[own_guid].port_infos.get(own_port, bytes(64))
    liars = db.liars
    requests = [Request(LOCAL_PATH, mad.GET, mad.PORT_INFO, own_port, b"", on_own_port, own_info)]
    requests += [
        Request(node.path, mad.GET, mad.SWITCH_INFO, 0, b"", on_switch_info, node)
        for guid, node in discovery.nodes.items()
        if node.is_switch and guid in view.nodes and guid not in liars and guid not in left_out
    ]
    try:
        return not (yield Batch(requests))
    except ChangeSeenError:
        return False


def redundant_switches(db: SubnetDatabase) -> set[int]:
    """Choose switches that a light sweep need not ask, since each of their cables leads to a switch that it asks."""
    nodes = db.discovered.view.nodes if db.discovered.view and not db.liars else {}
    chosen: set[int] = set()
    for guid, node in nodes.items():
        peers = (link.peer_guid for link in node.links.values())
        if node.is_switch and all(nodes[peer].is_switch and peer != guid and peer not in chosen for peer in peers):
            chosen.add(guid)
    return chosen
