"""Rules that lose, delay, repeat, damage or hold the packets that they match."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias

import attrs

from emu.base.errors import UsageError
from emu.base.randomness import Stream
from emu.fabric.model import Node
from emu.network.hardware import DevicePort
from emu.wire import mad

PacketKind: TypeAlias = Literal["smp", "mad", "data"]


@attrs.define(repr=False)
class Packet:
    """A packet as a rule sees it. `kind` is `smp`, `mad` (any other class) or `data`."""

    kind: PacketKind
    data: bytes
    source: Node
    destination: Node | None
    """None while it is on a cable."""

    @property
    def attribute(self) -> str | None:
        """Such as `PortInfo`."""
        if self.kind == "data":
            return None
        code = int.from_bytes(self.data[16:18])
        performance = self.data[1] == mad.CLASS_PERFORMANCE
        return f"{code:#06x}" if performance or code not in mad.ATTRIBUTE_NAMES else mad.ATTRIBUTE_NAMES[code]

    @property
    def method(self) -> str | None:
        """Such as `Get`, `Set`, `GetResp` or `Trap`."""
        return None if self.kind == "data" else mad.METHOD_NAMES.get(self.data[3], f"{self.data[3]:#04x}")

    @property
    def modifier(self) -> int | None:
        """The attribute modifier: the port of a PortInfo, the block of an LFT."""
        return None if self.kind == "data" else int.from_bytes(self.data[20:24])

    @property
    def path(self) -> tuple[int, ...] | None:
        """The directed route, from its leading 0."""
        if self.kind != "smp" or self.data[1] != mad.CLASS_DIRECTED:
            return None
        return tuple(self.data[mad.INITIAL_PATH_AT : mad.INITIAL_PATH_AT + self.data[7] + 1])

    def __repr__(self) -> str:
        what = f"{len(self.data)} bytes of data" if self.kind == "data" else f"{self.method} {self.attribute}"
        return f"<{what} from {self.source.label}" + (f" to {self.destination.label}>" if self.destination else ">")


def _probability(_: object, field: "attrs.Attribute[float]", value: float) -> None:
    if not 0 <= value <= 1:
        raise UsageError(f"{field.name} is a probability from 0 to 1, not {value}")


@attrs.define(eq=False, kw_only=True)
class Rule:
    """With `leaving`, it acts on each packet that leaves by one of those ports; else once, where a journey ends."""

    loss: float = attrs.field(default=0.0, validator=_probability)
    duplicate: float = attrs.field(default=0.0, validator=_probability)
    corrupt: float = attrs.field(default=0.0, validator=_probability)
    busy: float = attrs.field(default=0.0, validator=_probability)
    delay_ns: int = 0
    jitter_ns: int = 0
    hold: bool = False
    leaving: tuple[DevicePort, ...] = ()
    matches: Callable[[Packet], bool] | None = None
    on_match: Callable[[Packet], None] | None = None
    held: list[tuple[Packet, Callable[[], None]]] = attrs.field(factory=list, init=False)
    """Each with the call that sends it on its way."""
    packets_hit: int = attrs.field(default=0, init=False)


class Fate(NamedTuple):
    """What the rules do to one packet."""

    lost: bool = False
    duplicated: bool = False
    corrupted: bool = False
    busy: bool = False
    delay_ns: int = 0
    holder: Rule | None = None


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
        """None if the packet goes on untouched."""
        fate = _UNTOUCHED
        for rule in rules:
            if rule.matches is not None and not rule.matches(packet):
                continue
            if rule.on_match is not None:
                rule.on_match(packet)
            after = self._apply(rule, fate)
            rule.packets_hit += after is not fate
            fate = after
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
            fate = fate._replace(busy=True)
        if rule.delay_ns or rule.jitter_ns:
            fate = fate._replace(delay_ns=fate.delay_ns + rule.delay_ns + self.random.below(rule.jitter_ns + 1))
        return fate
