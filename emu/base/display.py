"""The hook by which a notebook shows an object as a picture."""

from collections.abc import Callable

html_for: Callable[[object], str] | None = None
"""Draws an object. `emu/__init__.py` sets it, because the lower layers may not import `report`."""


class DrawsItself:
    """A mixin for the classes that a notebook can draw."""

    __slots__ = ()

    def _repr_html_(self) -> str | None:
        return None if html_for is None else html_for(self)
