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

_UNCOUNTED_BYTES = 2  # PortXmitData and PortRcvData count words of 4 bytes, and leave out the VCRC
_MAD_WORDS = 72  # a MAD's 256 bytes, with its headers and ICRC
_SAME_AS = {"PortUnicastXmitPkts": "PortXmitPkts", "PortUnicastRcvPkts": "PortRcvPkts"}


class PerformanceAgent:
    """Totals count up from power-on. A counter reads as its total minus a baseline, and clearing moves the baseline."""

    def __init__(self) -> None:
        self.data_counters: Mapping[DevicePort, PortCounters] = {}
        self._other_totals: dict[DevicePort, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        """What the data path does not count: MADs, and how often a link went down."""
        self._baselines: dict[DevicePort, dict[tuple[str, str], int]] = {}
        """For each port, the total that reads as 0, by the names of the attribute and the counter."""
        self._mads_sent = collections.Counter[tuple[Sequence[DevicePort], bool]]()
        """MADs are counted by route, and added to each port's counters only when the counters are read."""

    def count_mad(self, outputs: Sequence[DevicePort], returning: bool) -> None:
        """Count a MAD that has left by each of these ports, or that has come back in by each."""
        self._mads_sent[outputs, returning] += 1

    def note_link_change(self, wire: Wire) -> None:
        self._add_up_mads()  # while the ports still know their cables
        if not wire.up:
            for port in (wire.a, wire.b):
                self._other_totals[port]["LinkDownedCounter"] += 1

    def note_power_change(self, device: Device) -> None:
        for port in device.ports.values():
            self._baselines.pop(port, None)
            self._other_totals.pop(port, None)

    def preset(self, port: DevicePort, attribute: str, name: str, value: int) -> int:
        """Set a counter, which then counts on from there. Return the value, limited to the counter's maximum."""
        sets = {each.name.lower(): each for each in COUNTER_SETS.values()}
        if (counter_set := sets.get(attribute.lower())) is None:
            raise UsageError(
                f"the counters are in {', '.join(each.name for each in sets.values())}; not in {attribute}"
            )
        counter = next((each for each in counter_set.counters if each.name.lower() == name.lower()), None)
        if counter is None:
            raise UsageError(
                f"{counter_set.name} holds {', '.join(each.name for each in counter_set.counters)}; not {name}"
            )
        self._set(port, counter_set, counter, min(value, counter.most))
        return min(value, counter.most)

    def answer(self, entry: DevicePort, request: bytes) -> bytes:
        header = mad.read_header(request)
        if (header.base_version, header.class_version) != (1, 1):
            return _response(request, mad.STATUS_BAD_VERSION)
        if header.method not in (mad.GET, mad.SET):
            return _response(request, mad.STATUS_BAD_METHOD)
        if header.attribute == mad.CLASS_PORT_INFO:
            return _response(request, 0, class_port_info(1, performance.CAPABILITIES))
        if (counter_set := COUNTER_SETS.get(header.attribute)) is None:
            return _response(request, mad.STATUS_BAD_ATTRIBUTE)
        number, select = performance.read_selection(request)
        if not (ports := _selected_ports(entry, number)):
            return _response(request, mad.STATUS_BAD_VALUE)
        if header.method == mad.SET:
            for port, counter in itertools.product(ports, counter_set.counters):
                if select >> counter.select & 1:
                    self._set(port, counter_set, counter, 0)
        readings = [self._read(port, counter_set) for port in ports]
        values = {counter: sum(reading[counter] for reading in readings) for counter in counter_set.counters}
        return _response(request, 0, performance.pack_counters(request, values))

    def _read(self, port: DevicePort, counter_set: CounterSet) -> dict[Counter, int]:
        totals = self._totals(port)
        baselines = self._baselines.get(port, {})
        return {
            each: totals[each.name] - baselines.get((counter_set.name, each.name), 0) for each in counter_set.counters
        }

    def _set(self, port: DevicePort, counter_set: CounterSet, counter: Counter, value: int) -> None:
        self._baselines.setdefault(port, {})[counter_set.name, counter.name] = self._totals(port)[counter.name] - value

    def _totals(self, port: DevicePort) -> collections.Counter[str]:
        self._add_up_mads()
        totals = collections.Counter(self._other_totals.get(port))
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
                self._other_totals[sender].update(PortXmitPkts=mads, PortXmitData=mads * _MAD_WORDS)
                self._other_totals[receiver].update(PortRcvPkts=mads, PortRcvData=mads * _MAD_WORDS)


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
