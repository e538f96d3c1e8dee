"""The light sweep: one question to each switch."""

from collections.abc import Collection

from emu.mad.requests import Request
from emu.manager.batches import Batch, Steps
from emu.manager.database import SubnetDatabase
from emu.manager.discovery.survey import SeenNode
from emu.wire import mad
from emu.wire.attributes import SwitchInfo
from emu.wire.port_info import state_of

_SWEEPS_OF_A_LONG_CALM = 30


class ChangeSeenError(Exception):
    """Raised from a reply's handler: the rest of the batch might be sent into a break, so it is given up."""


class LightSweeps:
    """The periodic ones. After a long calm they leave out some switches, if read-back will still visit those."""

    def __init__(self, db: SubnetDatabase, *, may_spare: bool) -> None:
        self._db = db
        self._may_spare = may_spare
        self.end_calm()

    def end_calm(self) -> None:
        self._in_a_row = 0
        self._left_out: set[int] = set()

    def steps(self) -> Steps[bool]:
        self._in_a_row += 1
        if self._in_a_row == _SWEEPS_OF_A_LONG_CALM and self._may_spare:
            self._left_out = _spare_witnesses(self._db)
        return light_sweep(self._db, self._left_out)


def _spare_witnesses(db: SubnetDatabase) -> set[int]:
    """Switches that need not be asked, since each of their cables leads to a switch that is."""
    nodes = db.discovered.view.nodes if db.discovered.view and not db.liars else {}
    spare: set[int] = set()
    for guid, node in nodes.items():
        peers = (link.peer_guid for link in node.links.values())
        if node.is_switch and all(nodes[peer].is_switch and peer != guid and peer not in spare for peer in peers):
            spare.add(guid)
    return spare


def light_sweep(db: SubnetDatabase, left_out: Collection[int] = ()) -> Steps[bool]:
    """Ask the manager's own port, and each switch, whether a link has changed. True if all is as it was."""
    view = db.discovered.view
    discovery = db.discovered.discovery
    liars = db.liars
    if view is None or view.origin is None or discovery is None or view.origin.guid not in discovery.nodes:
        return False

    def on_own_port(before: bytes, data: bytes) -> None:
        if state_of(data) != state_of(before):
            raise ChangeSeenError

    def on_switch_info(switch: SeenNode, data: bytes) -> None:
        info = SwitchInfo.unpack(data)
        if info.port_state_change:
            raise ChangeSeenError
        if db.installed.programmer.expected_top(switch.guid) not in (None, info.linear_top):
            db.strikes[switch.guid] += 1
            raise ChangeSeenError

    own, own_port = discovery.nodes[view.origin.guid], view.origin.port
    switches = [node for guid, node in discovery.nodes.items() if node.is_switch and guid in view.nodes]
    requests = [Request(b"\0", mad.GET, mad.PORT_INFO, own_port, b"", on_own_port, own.infos.get(own_port, bytes(64)))]
    requests += [
        Request(node.path, mad.GET, mad.SWITCH_INFO, 0, b"", on_switch_info, node)
        for node in switches
        if node.guid not in liars and node.guid not in left_out
    ]
    try:
        return not (yield Batch(requests))
    except ChangeSeenError:
        return False
