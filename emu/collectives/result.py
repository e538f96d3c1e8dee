"""The results of collectives: the values and times of one call, and the figures of a measurement."""

from collections.abc import Sequence
from typing import Any

import attrs

from emu.base.errors import EmuError
from emu.collectives.names import LEVELS
from emu.collectives.plan import Choice
from emu.collectives.ranks import Array
from emu.scenario.traffic.result import Bottleneck, RailLoad


class CollectiveError(EmuError):
    """A message of a collective could not be delivered, so the call was given up on every rank."""


@attrs.frozen(eq=False)
class CollectiveResult:
    """The values, times and choices of one collective call."""

    values: tuple[Array | None, ...] = attrs.field(repr=False)
    """The output of each rank, or None for a rank to which the collective gives nothing."""
    rank_times_ns: tuple[int, ...] = attrs.field(repr=False)
    """How long each rank took. All start at the same time."""
    choices: tuple[Choice, ...]
    """The choice for the whole communicator, and then for each step if han serves the call."""
    fabric_messages: int
    fabric_bytes: int

    @property
    def time_ns(self) -> int:
        """How long the slowest rank took."""
        return max(self.rank_times_ns)

    @property
    def components(self) -> dict[str, str]:
        return _components_by_level(self.choices)


@attrs.frozen
class Measurement:
    """One call on seeded data, checked against numpy. A call that failed has an `error` and no time."""

    message_bytes: int
    choices: tuple[Choice, ...]
    correct: bool
    time_ns: int | None = None
    fabric_messages: int | None = None
    fabric_bytes: int | None = None
    error: str | None = None
    rails: tuple[RailLoad, ...] = ()
    bottleneck: Bottleneck | None = None

    @property
    def throughput_gbps(self) -> float | None:
        """The rate at which payload crossed the fabric, summed over all hosts."""
        return 8 * (self.fabric_bytes or 0) / self.time_ns if self.time_ns else None

    @property
    def components(self) -> dict[str, str]:
        return _components_by_level(self.choices)

    def to_json(self) -> dict[str, Any]:
        choices = [choice._asdict() for choice in self.choices]
        return {
            **attrs.asdict(self, recurse=False),
            "components": self.components,
            "choices": choices,
            "throughput_gbps": self.throughput_gbps,
            "rails": [load._asdict() for load in self.rails],
            "bottleneck": self.bottleneck and self.bottleneck._asdict(),
        }


def _components_by_level(choices: Sequence[Choice]) -> dict[str, str]:
    """The component of the first step at each level that was used, from the top level down."""
    first = {choice.level: choice.component for choice in reversed(choices)}
    return {level: first[level] for level in reversed(LEVELS) if level in first}
