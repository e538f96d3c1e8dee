"""A mix of faults as data. `script.py` writes it out as a scenario, and a trial runs that very text."""

from collections.abc import Mapping
from typing import Any

import attrs


class Code(str):
    """Python that is written into a script as it is."""

    def __repr__(self) -> str:
        return str(self)


@attrs.frozen
class Call:
    """With arguments that are plain literals, or `Code`."""

    function: str
    arguments: tuple[Any, ...] = ()
    keywords: Mapping[str, Any] = attrs.Factory(dict)

    def __str__(self) -> str:
        words = [*map(repr, self.arguments), *(f"{name}={value!r}" for name, value in self.keywords.items())]
        return f"{self.function}({', '.join(words)})"


def call(method: str, /, *arguments: Any, **keywords: Any) -> Call:
    """Of a method of `Subnet`."""
    return Call(f"net.{method}", arguments, keywords)


@attrs.frozen
class Fault:
    """Wait `delay_s`, then for the trigger; begin; wait `duration_s`; end."""

    begin: Call
    end: Call | None = None
    """None for a fault that stays, and for one that is a block."""
    is_block: bool = False
    kind: str = ""
    duration_s: float = 0.0
    delay_s: float = 0.0
    trigger: Call | None = None

    @property
    def strikes_packets(self) -> bool:
        return self.begin.function in ("net.faults", "net.hold")


@attrs.frozen
class Plan:
    seed: int
    faults: tuple[Fault, ...]
    from_power_on: bool
    """Whether the faults start during the first sweep, and not after it."""
    options: Mapping[str, Any]
    """Of the run, drawn for this seed."""
    traffic: Call | None = None
    """Made at the start, and again after each of the next few faults."""
    healing_s: float = 0.0
    """The calm that follows the last fault, and the last late packet."""

    @property
    def calm_s(self) -> float:
        keywords = (fault.begin.keywords for fault in self.faults)
        return self.healing_s + max((each.get("delay_s", 0) + each.get("jitter_s", 0) for each in keywords), default=0)
