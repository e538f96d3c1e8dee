"""The hook by which a notebook shows an object as a picture."""

from collections.abc import Callable

html_for: Callable[[object], str] | None = None
"""Set by `emu/__init__.py`, which stands above every layer and so may know `report`."""


class DrawsItself:
    __slots__ = ()

    def _repr_html_(self) -> str | None:
        return None if html_for is None else html_for(self)
