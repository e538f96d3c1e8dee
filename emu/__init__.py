"""A deterministic InfiniBand fabric emulator.

The names in `__init__.pyi` are the public API; the subpackages are not. Each name is imported on first use, so that the
command line starts quickly.
"""

import lazy_loader

from emu.base import display as _display
from emu.base.version import VERSION

__version__ = VERSION
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def _html_for(thing: object) -> str:
    from emu.report.notebook import html_for  # noqa: PLC0415 - it takes 80 ms

    return html_for(thing)


_display.html_for = _html_for
