"""The handle through which software on a node uses one of its ports."""

from emu.base.port import MadReceiver
from emu.network.hardware import DevicePort
from emu.network.shortcuts import TransitWithShortcuts
from emu.wire import port_info


class LocalPort:
    """Implements `emu.base.port.Port`. Every MAD must be 256 bytes. A node that is off or hung sends nothing."""

    __slots__ = ("_transit", "hardware", "send_to_agent")

    def __init__(self, hardware: DevicePort, transit: TransitWithShortcuts) -> None:
        self.hardware, self._transit = hardware, transit
        self.send_to_agent = transit.sender_to_agents(hardware)

    @property
    def guid(self) -> int:
        return self.hardware.guid

    @property
    def lid(self) -> int:
        return self.hardware.lid

    @property
    def manager_lid(self) -> int:
        return self.hardware.manager_lid

    def send_directed(self, smp: bytes) -> None:
        self._transit.send_directed(self.hardware, smp)

    def send_mad(self, mad: bytes, destination_lid: int) -> None:
        device = self.hardware.device
        if device.awake:
            self._transit.send_by_lid(self.hardware, mad, destination_lid, by_software=True)

    def listen(self, receiver: MadReceiver) -> None:
        self.hardware.listeners += (receiver,)

    def stop_listening(self, receiver: MadReceiver) -> None:
        self.hardware.listeners = tuple(other for other in self.hardware.listeners if other != receiver)

    def claim_manager(self, claimed: bool) -> None:
        port = self.hardware
        others = port_info.CAPABILITIES.read(port.info) & ~port_info.IS_MANAGER
        port.info = port_info.with_fields(port.info, {port_info.CAPABILITIES: others | port_info.IS_MANAGER * claimed})
