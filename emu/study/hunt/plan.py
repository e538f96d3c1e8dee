"""A mix of faults as data: calls of the scenario API, which can be both made and written out as a script."""

from collections.abc import Mapping
from typing import Any

import attrs


@attrs.frozen
class Call:
    """A method of `Subnet`, with arguments that are plain literals."""

    method: str
    arguments: tuple[Any, ...] = ()
    keywords: Mapping[str, Any] = attrs.Factory(dict)

    def __str__(self) -> str:
        words = [*map(repr, self.arguments), *(f"{name}={value!r}" for name, value in self.keywords.items())]
        return f"net.{self.method}({', '.join(words)})"


def call(method: str, /, *arguments: Any, **keywords: Any) -> Call:
    return Call(method, arguments, keywords)


@attrs.frozen
class Fault:
    """Wait `delay_s`, then for the trigger; begin; wait `duration_s`; end."""

    begin: Call
    end: Call | None = None
    """None for a fault that stays, and for one that is a block."""
    duration_s: float = 0.0
    delay_s: float = 0.0
    trigger: Call | None = None

    @property
    def is_block(self) -> bool:
        return self.begin.method in ("faults", "hold")


@attrs.frozen
class Plan:
    seed: int
    faults: tuple[Fault, ...]
    from_power_on: bool
    """Whether the faults start during the first sweep, and not after it."""
    max_smps: int
    traffic: Call | None = None
    """Made at the start and after each of the next faults, `TRAFFIC_BURSTS` times in all."""


TRIGGER_PATIENCE_S = 15
"""A trigger that has not fired by then no longer holds its fault back."""
HEALING_S = 25
"""Two periodic sweeps: one may be needed to see a change, and one to undo a stray Set."""
TRAFFIC_BURSTS = 3
TRAFFIC_RETRIES = 12
"""About four seconds of back-off, so that sends both outlast faults and give up on them."""
