"""What a run reports while it works: its progress, and its events."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import attrs

Progress: TypeAlias = Callable[[str, int, int], None]
"""Called with the name of a step, the units done, and the units in all (0 when not known)."""


def no_progress(step: str, done: int, total: int) -> None:
    """The observer for callers that show no progress."""


@attrs.frozen
class Event:
    """Something that happened, with its `time_ns`, `kind` and `details`.

    The details are plain JSON values. No detail may be named `time_ns` or `kind`, as `to_json` puts all in one object.
    """

    time_ns: int
    kind: str
    details: Mapping[str, Any]

    def to_json(self) -> dict[str, Any]:
        return {"time_ns": self.time_ns, "kind": self.kind, **self.details}
