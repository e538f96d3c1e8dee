"""Fault rules, which lose, delay, repeat, damage or hold the packets that they match."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import attrs

from emu.base.errors import UsageError
from emu.base.randomness import Stream
from emu.fabric.model import Node
from emu.network.devices.hardware import DevicePort
from emu.wire import mad

PacketKind: TypeAlias = Literal["smp", "mad", "data"]


def _checked_data(packet: "Packet", _: object, data: bytes) -> bytes:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise UsageError(f"a packet's data is bytes, not a {type(data).__name__}")
    if packet.kind != "data" and len(data) != mad.MAD_BYTES:
        raise UsageError(f"a MAD has {mad.MAD_BYTES} bytes, not {len(data)}; to change its attribute, set `record`")
    return bytes(data)


@attrs.define(repr=False)
class Packet:
    """A packet as a script sees it. `kind` is `smp`, `mad` (any other class) or `data`."""

    kind: PacketKind
    data: bytes = attrs.field(on_setattr=_checked_data)
    """The whole packet. If it is assigned to before the packet goes on, the new bytes travel."""
    source: Node
    destination: Node | None
    """The node that it has reached, or None while it is on a cable."""

    @property
    def attribute(self) -> str | None:
        """The name of a MAD's attribute, such as `PortInfo`."""
        return None if self.kind == "data" else mad.attribute_name(self.data)

    @property
    def method(self) -> str | None:
        """The name of a MAD's method, such as `Get`, `Set`, `GetResp` or `Trap`."""
        return None if self.kind == "data" else mad.method_name(self.data)

    @property
    def modifier(self) -> int | None:
        """The attribute modifier: the port of a PortInfo, the block of an LFT."""
        return None if self.kind == "data" else mad.read_header(self.data).modifier

    @property
    def path(self) -> tuple[int, ...] | None:
        """The directed route, from its leading 0."""
        if self.kind != "smp" or self.data[mad.CLASS_AT] != mad.CLASS_DIRECTED:
            return None
        return tuple(mad.directed_path(self.data))

    @property
    def record(self) -> Any:
        """The attribute that a MAD carries, decoded. Assign a record, or its bytes, to change it."""
        from emu.wire.records import record_in  # noqa: PLC0415 - importing it takes 8 ms

        return None if self.kind == "data" else record_in(self.data)

    @record.setter
    def record(self, record: Any) -> None:
        from emu.wire.records import with_record  # noqa: PLC0415 - importing it takes 8 ms

        if self.kind == "data":
            raise UsageError("a data packet carries no attribute; assign to its `data`")
        self.data = with_record(self.data, record)

    def __repr__(self) -> str:
        what = f"{len(self.data)} bytes of data" if self.kind == "data" else f"{self.method} {self.attribute}"
        return f"<{what} from {self.source.label}" + (f" to {self.destination.label}>" if self.destination else ">")


def _probability(_: object, field: "attrs.Attribute[float]", value: float) -> None:
    if not 0 <= value <= 1:
        raise UsageError(f"{field.name} is a probability from 0 to 1, not {value}")


@attrs.define(eq=False, repr=False, kw_only=True)
class Rule:
    """A fault rule. It acts on packets that leave by a port in `leaving`. If that is empty, it acts on arrival.

    Arrival is at the packet's final destination. The fields that are floats are probabilities.
    """

    loss: float = attrs.field(default=0.0, validator=_probability)
    duplicate: float = attrs.field(default=0.0, validator=_probability)
    corrupt: float = attrs.field(default=0.0, validator=_probability)
    busy: float = attrs.field(default=0.0, validator=_probability)
    refuse: float = attrs.field(default=0.0, validator=_probability)
    delay_ns: int = 0
    jitter_ns: int = 0
    hold: bool = False
    leaving: tuple[DevicePort, ...] = ()
    matches: Callable[[Packet], bool] | None = None
    on_match: Callable[[Packet], None] | None = None
    held: list[tuple[Packet, Callable[[], None]]] = attrs.field(factory=list, init=False)
    """The packets that the rule holds, each with the function that sends the packet on."""
    packets_hit: int = attrs.field(default=0, init=False)


class Fate(NamedTuple):
    """What the rules do to one packet."""

    lost: bool = False
    duplicated: bool = False
    corrupted: bool = False
    status: int = 0
    """If this is not 0, a request is refused with this status and is not carried out."""
    delay_ns: int = 0
    holder: Rule | None = None
    """The rule that holds the packet until a script releases it."""


_UNTOUCHED = Fate()


class Rules:
    """The rules now in force."""

    def __init__(self, seed: int) -> None:
        self.at_arrival: list[Rule] = []
        self.by_port: dict[DevicePort, list[Rule]] = {}
        self.random = Stream(seed, "packet faults")

    def add(self, rule: Rule) -> None:
        for port in rule.leaving:
            self.by_port.setdefault(port, []).append(rule)
        if not rule.leaving:
            self.at_arrival.append(rule)

    def remove(self, rule: Rule) -> None:
        for port in rule.leaving:
            self.by_port[port].remove(rule)
            if not self.by_port[port]:
                del self.by_port[port]
        if not rule.leaving:
            self.at_arrival.remove(rule)

    def judge(self, rules: Sequence[Rule], packet: Packet) -> Fate | None:
        """Apply the rules in order, until one loses or holds the packet. Return None if no rule affects the packet."""
        fate = _UNTOUCHED
        for rule in rules:
            if rule.matches is not None and not rule.matches(packet):
                continue
            if rule.on_match is not None:
                rule.on_match(packet)
            before = fate
            fate = self._apply(rule, before)
            rule.packets_hit += fate is not before
            if fate.lost or fate.holder:
                break
        return None if fate is _UNTOUCHED else fate

    def _apply(self, rule: Rule, fate: Fate) -> Fate:
        chance = self.random.chance
        if rule.hold:
            return fate._replace(holder=rule)
        if rule.loss and chance(rule.loss):
            return Fate(lost=True)
        if rule.duplicate and chance(rule.duplicate):
            fate = fate._replace(duplicated=True)
        if rule.corrupt and chance(rule.corrupt):
            fate = fate._replace(corrupted=True)
        if rule.busy and chance(rule.busy):
            fate = fate._replace(status=mad.STATUS_BUSY)
        if rule.refuse and chance(rule.refuse):
            fate = fate._replace(status=mad.STATUS_BAD_VALUE)
        if rule.delay_ns or rule.jitter_ns:
            fate = fate._replace(delay_ns=fate.delay_ns + rule.delay_ns + self.random.below(rule.jitter_ns + 1))
        return fate
