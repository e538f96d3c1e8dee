"""What a run reports: its progress, its events, and the picture that a notebook shows."""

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

    The details are plain JSON values."""

    time_ns: int
    kind: str
    details: Mapping[str, Any]

    def to_json(self) -> dict[str, Any]:
        return {"time_ns": self.time_ns, "kind": self.kind, **self.details}


html_for: Callable[[object], str] | None = None
"""Draws an object. `emu/__init__.py` sets it, because the lower layers may not import `report`."""


class DrawsItself:
    """A mixin for the classes that a notebook can draw."""

    __slots__ = ()

    def _repr_html_(self) -> str | None:
        return None if html_for is None else html_for(self)
