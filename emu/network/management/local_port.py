"""The handle through which software on a node uses one of its ports."""

from emu.base.attachment import MadReceiver
from emu.network.devices.hardware import DevicePort
from emu.network.management.transit import Transit
from emu.network.management.traps import Traps
from emu.wire import port_info

_TID_BITS = 32  # each client of a port counts its TIDs in the low 32 bits
_TID_RANGES = 1 << 16  # the next 16 bits number the client; the top 16 number external programs (`mad.TID_CLIENT`)


class LocalPort:
    """The `Attachment` to an emulated port. Every MAD must be 256 bytes. A node that is off or hung sends nothing."""

    __slots__ = ("_transit", "_traps", "hardware", "send_to_agent")

    def __init__(self, hardware: DevicePort, transit: Transit, traps: Traps) -> None:
        self.hardware = hardware
        self.send_to_agent = transit.sender_to_agents(hardware)
        self._transit = transit
        self._traps = traps

    @property
    def guid(self) -> int:
        return self.hardware.guid

    @property
    def lid(self) -> int:
        return self.hardware.lid

    @property
    def sm_lid(self) -> int:
        return self.hardware.sm_lid

    @property
    def subnet_prefix(self) -> int:
        return port_info.GID_PREFIX.read(self.hardware.info)

    def reserve_tids(self) -> int:
        self.hardware.clients += 1
        return self.hardware.clients % _TID_RANGES << _TID_BITS

    def send_directed(self, smp: bytes) -> None:
        self._transit.send_directed(self.hardware, smp)

    def send_mad(self, mad: bytes, destination_lid: int) -> None:
        if self.hardware.device.awake:
            self._transit.send_by_lid(self.hardware, mad, destination_lid, by_software=True)

    def holds_reply(self, tid: int) -> bool:
        return tid in self.hardware.held_tids

    def listen(self, receiver: MadReceiver) -> None:
        self.hardware.listeners += (receiver,)

    def stop_listening(self, receiver: MadReceiver) -> None:
        self.hardware.listeners = tuple(other for other in self.hardware.listeners if other != receiver)

    def set_is_sm(self, claimed: bool) -> None:
        port = self.hardware
        if claimed == port.is_sm:
            return
        others = port_info.CAPABILITIES.read(port.info) & ~port_info.IS_SM
        port.info = port_info.with_fields(port.info, {port_info.CAPABILITIES: others | port_info.IS_SM * claimed})
        self._traps.capabilities_changed(port)
