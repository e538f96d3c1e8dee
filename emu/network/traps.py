"""Traps 128 and 144: a node tells the manager that a link went up or down, or that a port's capabilities changed."""

import itertools

from emu.kernel.core import Kernel
from emu.network.hardware import Device, DevicePort
from emu.network.transit import Transit
from emu.wire import mad, port_info
from emu.wire.attributes import capabilities_notice, link_state_notice

_REACTION_NS = 5_000
_REPEAT_NS = 250_000_000
_MAX_SENDS = 4


class Traps:
    """A trap is repeated until it is repressed, or until the manager has cleared PortStateChange."""

    def __init__(self, kernel: Kernel, transit: Transit) -> None:
        self._kernel, self._transit = kernel, transit
        self._tids = itertools.count(1)
        self._unrepressed: dict[Device, int] = {}
        transit.on_trap_repress = self._repress

    def link_changed(self, switch: Device) -> None:
        switch.note_port_state_change()
        tid = self._unrepressed[switch] = next(self._tids)
        self._kernel.post(self._kernel.now_ns + _REACTION_NS, switch.actor, self._send, (switch, tid, 1))

    def capabilities_changed(self, port: DevicePort) -> None:
        """This is how a manager hears that another has started. It is sent once."""
        device = port.device
        if device.awake and port.lid and port.manager_lid:
            notice = capabilities_notice(device.node.kind, port.lid, port_info.CAPABILITIES.read(port.info))
            trap = mad.lid_routed_request(mad.TRAP, mad.NOTICE, 0, notice, next(self._tids))
            self._transit.send_by_lid(port, trap, port.manager_lid, by_software=False)

    def _send(self, attempt: tuple[Device, int, int]) -> None:
        switch, tid, sends = attempt
        port = switch.ports[0]
        if self._unrepressed.get(switch) != tid or not switch.switch_info.port_state_change:
            return
        if not switch.awake or not port.lid or not port.manager_lid:
            return
        trap = mad.lid_routed_request(mad.TRAP, mad.NOTICE, 0, link_state_notice(port.lid), tid)
        self._transit.send_by_lid(port, trap, port.manager_lid, by_software=False)
        if sends < _MAX_SENDS:
            self._kernel.post(self._kernel.now_ns + _REPEAT_NS, switch.actor, self._send, (switch, tid, sends + 1))

    def _repress(self, port: DevicePort, repress: bytes) -> None:
        # The upper half of a TID belongs to the MAD layer of whoever sends it.
        if self._unrepressed.get(port.device) == mad.read_header(repress).tid & 0xFFFFFFFF:
            del self._unrepressed[port.device]
