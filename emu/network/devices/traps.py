"""Traps 128 and 144: a node tells the manager that a link went up or down, or that a port's capabilities changed."""

import functools
import itertools

from emu.base.attachment import Alarm
from emu.kernel.core import Kernel
from emu.network.devices.hardware import Device, DevicePort
from emu.network.devices.switch import Switch
from emu.network.management.transit import Transit
from emu.wire import mad, port_info
from emu.wire.attributes import capabilities_notice, link_state_notice

_REACTION_NS = 5_000
_REPEAT_NS = 250_000_000
_MAX_SENDS = 4


class _Unrepressed:
    def __init__(self, tid: int) -> None:
        self.tid = tid
        self.sends = 0


class Traps:
    """A trap is repeated until it is repressed, or until the manager has cleared PortStateChange."""

    def __init__(self, kernel: Kernel, transit: Transit) -> None:
        self._kernel, self._transit = kernel, transit
        self._tids = itertools.count(1)
        self._unrepressed: dict[Device, _Unrepressed] = {}
        self._alarms: dict[Switch, Alarm] = {}
        transit.on_trap_repress = self._repress

    def link_changed(self, switch: Switch) -> None:
        switch.switch_info.port_state_change = True
        self._unrepressed[switch] = _Unrepressed(next(self._tids))
        if switch not in self._alarms:
            self._alarms[switch] = Alarm(self._kernel, functools.partial(self._send, switch))
        self._alarms[switch].ring_by(self._kernel.now_ns + _REACTION_NS)

    def capabilities_changed(self, port: DevicePort) -> None:
        """This is how a manager hears that another has started. It is sent once."""
        device = port.device
        if device.awake and port.lid and port.manager_lid not in (0, port.lid):
            notice = capabilities_notice(device.node.kind, port.lid, port_info.CAPABILITIES.read(port.info))
            trap = mad.lid_routed_request(mad.TRAP, mad.NOTICE, 0, notice, next(self._tids))
            self._transit.send_by_lid(port, trap, port.manager_lid, by_software=False)

    def _send(self, switch: Switch) -> None:
        due, port = self._unrepressed.get(switch), switch.ports[0]
        if due is None or not (switch.switch_info.port_state_change and switch.awake and port.lid and port.manager_lid):
            return
        trap = mad.lid_routed_request(mad.TRAP, mad.NOTICE, 0, link_state_notice(port.lid), due.tid)
        self._transit.send_by_lid(port, trap, port.manager_lid, by_software=False)
        due.sends += 1
        if due.sends < _MAX_SENDS:
            self._alarms[switch].ring_by(self._kernel.now_ns + _REPEAT_NS)

    def _repress(self, port: DevicePort, repress: bytes) -> None:
        # The upper half of a TID belongs to the MAD layer of whoever sends it.
        due = self._unrepressed.get(port.device)
        if due is not None and due.tid == mad.read_header(repress).tid & 0xFFFFFFFF:
            del self._unrepressed[port.device]
