"""The performance management agent (PMA) in every node, and the counters that it reports."""

import collections
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from emu.base.errors import UsageError
from emu.network.devices.hardware import Device, DevicePort, Wire
from emu.wire import mad, performance
from emu.wire.attributes import class_port_info
from emu.wire.performance import COUNTER_SETS, DATA_AT, Counter, CounterSet

if TYPE_CHECKING:
    from emu.network.datapath.links import PortCounters

_UNCOUNTED_BYTES = 2  # data is counted in words, without the variant CRC
_MAD_WORDS = 72
_SAME_AS = {"PortUnicastXmitPkts": "PortXmitPkts", "PortUnicastRcvPkts": "PortRcvPkts"}


class PerformanceAgent:
    """Ports count up from power-on. Clearing a counter moves the zero from which it is read."""

    def __init__(self) -> None:
        self.data_counters: Mapping[DevicePort, PortCounters] = {}
        self._own: dict[DevicePort, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        """What the data path does not count: MADs, and how often a link went down."""
        self._zeros: dict[DevicePort, dict[tuple[str, str], int]] = {}
        """The total that reads as 0, by the names of the attribute and the counter."""
        self._mads_sent = collections.Counter[tuple[Sequence[DevicePort], bool]]()
        """MADs are counted by route, and added to each port's counters only when those are read."""

    def count_mad(self, outputs: Sequence[DevicePort], returning: bool) -> None:
        """Count a MAD that has left by each of these ports, or that has come back in by each."""
        self._mads_sent[outputs, returning] += 1

    def note_link_change(self, wire: Wire) -> None:
        self._add_up_mads()  # while the ports still know their cables
        if not wire.up:
            for port in (wire.a, wire.b):
                self._own[port]["LinkDownedCounter"] += 1

    def note_power_change(self, device: Device) -> None:
        for port in device.ports.values():
            self._zeros.pop(port, None)
            self._own.pop(port, None)

    def preset(self, port: DevicePort, attribute: str, name: str, value: int) -> int:
        """Give a counter a value from which it counts on. Returns that value, cut to the counter's size."""
        sets = {each.name.lower(): each for each in COUNTER_SETS.values()}
        if (chosen := sets.get(attribute.lower())) is None:
            raise UsageError(
                f"the counters are in {', '.join(each.name for each in sets.values())}; not in {attribute}"
            )
        counter = next((each for each in chosen.counters if each.name.lower() == name.lower()), None)
        if counter is None:
            raise UsageError(f"{chosen.name} holds {', '.join(each.name for each in chosen.counters)}; not {name}")
        self._set(port, chosen, counter, min(value, counter.most))
        return min(value, counter.most)

    def answer(self, entry: DevicePort, request: bytes) -> bytes:
        header = mad.read_header(request)
        if (header.base_version, header.class_version) != (1, 1):
            return _response(request, mad.STATUS_BAD_VERSION)
        if header.method not in (mad.GET, mad.SET):
            return _response(request, mad.STATUS_BAD_METHOD)
        if header.attribute == mad.CLASS_PORT_INFO:
            return _response(request, 0, class_port_info(1, performance.CAPABILITIES))
        if (chosen := COUNTER_SETS.get(header.attribute)) is None:
            return _response(request, mad.STATUS_BAD_ATTRIBUTE)
        number, select = performance.read_selection(request)
        if not (ports := _selected_ports(entry, number)):
            return _response(request, mad.STATUS_BAD_VALUE)
        if header.method == mad.SET:
            for port, counter in itertools.product(ports, chosen.counters):
                if select >> counter.select & 1:
                    self._set(port, chosen, counter, 0)
        readings = [self._read(port, chosen) for port in ports]
        values = {counter: sum(reading[counter] for reading in readings) for counter in chosen.counters}
        return _response(request, 0, performance.pack_counters(request, values))

    def _read(self, port: DevicePort, chosen: CounterSet) -> dict[Counter, int]:
        totals = self._totals(port)
        zeros = self._zeros.get(port, {})
        return {each: totals[each.name] - zeros.get((chosen.name, each.name), 0) for each in chosen.counters}

    def _set(self, port: DevicePort, chosen: CounterSet, counter: Counter, value: int) -> None:
        self._zeros.setdefault(port, {})[chosen.name, counter.name] = self._totals(port)[counter.name] - value

    def _totals(self, port: DevicePort) -> collections.Counter[str]:
        self._add_up_mads()
        totals = collections.Counter(self._own.get(port))
        if port in self.data_counters:
            totals.update(_by_counter_name(self.data_counters[port]))
        totals.update({name: totals[twin] for name, twin in _SAME_AS.items()})
        return totals

    def _add_up_mads(self) -> None:
        while self._mads_sent:
            (outputs, returning), mads = self._mads_sent.popitem()
            for near in outputs:
                assert near.wire is not None
                far = near.wire.other_end(near)
                sender, receiver = (far, near) if returning else (near, far)
                self._own[sender].update(PortXmitPkts=mads, PortXmitData=mads * _MAD_WORDS)
                self._own[receiver].update(PortRcvPkts=mads, PortRcvData=mads * _MAD_WORDS)


def _by_counter_name(data: "PortCounters") -> dict[str, int]:
    return {
        "PortXmitPkts": data.packets_sent,
        "PortRcvPkts": data.packets_received,
        "PortXmitData": (data.bytes_sent - _UNCOUNTED_BYTES * data.packets_sent) // 4,
        "PortRcvData": (data.bytes_received - _UNCOUNTED_BYTES * data.packets_received) // 4,
        "PortXmitWait": data.wait_ns,
        "PortXmitDiscards": data.discards,
        "PortSwHOQLifetimeLimitDiscards": data.expired,
        "PortRcvConstraintErrors": data.filtered_in,
        "PortXmitConstraintErrors": data.filtered_out,
        "PortRcvErrors": data.receive_errors,
        "PortLocalPhysicalErrors": data.receive_errors,
        "PortRcvSwitchRelayErrors": data.relay_errors,
        "PortDLIDMappingErrors": data.relay_errors,
    }


def _selected_ports(entry: DevicePort, number: int) -> list[DevicePort]:
    ports = entry.device.ports
    if number == performance.ALL_PORTS:
        return list(ports.values())
    if number in ports:
        return [ports[number]]
    return [] if number else [entry]  # in a host, 0 means the port that is asked


def _response(request: bytes, status: int, data: bytes = b"") -> bytes:
    return mad.with_method(request[:DATA_AT] + data, mad.GET_RESPONSE, status).ljust(mad.MAD_BYTES, b"\0")
