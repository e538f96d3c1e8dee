"""Traps 128 and 144: a node tells the manager that a link went up or down, or that a port's capabilities changed."""

import functools
import itertools

from emu.base.attachment import Alarm
from emu.kernel import Kernel
from emu.network.devices.hardware import Device, DevicePort
from emu.network.devices.switch import Switch
from emu.network.management.transit import Transit
from emu.wire import mad, port_info
from emu.wire.attributes import capabilities_notice, link_state_notice

_REACTION_NS = 5_000  # from a link's change until the switch sends trap 128
_REPEAT_NS = 250_000_000  # between repeats of a trap that was not repressed
_MAX_SENDS = 4


class Traps:
    def __init__(self, kernel: Kernel, transit: Transit) -> None:
        self._kernel = kernel
        self._transit = transit
        self._tids = itertools.count(1)
        self._unrepressed: dict[Device, tuple[int, int]] = {}
        """For each switch whose last trap 128 was not repressed, that trap's TID and how often it was sent."""
        self._alarms: dict[Switch, Alarm] = {}
        transit.on_trap_repress = self._repress

    def link_changed(self, switch: Switch) -> None:
        """Send trap 128, a few times if need be, until it is repressed or the manager has cleared PortStateChange."""
        switch.switch_info.port_state_change = True
        self._unrepressed[switch] = (next(self._tids), 0)
        if switch not in self._alarms:
            self._alarms[switch] = Alarm(self._kernel, functools.partial(self._report_link_change, switch))
        self._alarms[switch].ring_by(self._kernel.now_ns + _REACTION_NS)

    def capabilities_changed(self, port: DevicePort) -> None:
        """Send trap 144, once. This is how the master SM learns that another SM has started."""
        if port.device.awake and port.lid and port.sm_lid not in (0, port.lid):
            notice = capabilities_notice(port.device.node.kind, port.lid, port_info.CAPABILITIES.read(port.info))
            self._send(port, notice, next(self._tids))

    def _report_link_change(self, switch: Switch) -> None:
        port = switch.ports[0]
        can_send = switch.awake and port.lid and port.sm_lid
        if can_send and switch in self._unrepressed and switch.switch_info.port_state_change:
            tid, sends = self._unrepressed[switch]
            self._unrepressed[switch] = (tid, sends + 1)
            self._send(port, link_state_notice(port.lid), tid)
            if sends + 1 < _MAX_SENDS:
                self._alarms[switch].ring_by(self._kernel.now_ns + _REPEAT_NS)

    def _send(self, port: DevicePort, notice: bytes, tid: int) -> None:
        trap = mad.lid_routed_request(mad.TRAP, mad.NOTICE, 0, notice, tid)
        self._transit.send_by_lid(port, trap, port.sm_lid, by_software=False)

    def _repress(self, port: DevicePort, repress: bytes) -> None:
        tid, _ = self._unrepressed.get(port.device, (None, 0))
        if tid == mad.read_header(repress).tid & 0xFFFFFFFF:  # the SM's MAD layer may change the TID's upper half
            del self._unrepressed[port.device]
