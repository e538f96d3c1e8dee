"""A fabric from a spec, or from a file of any format."""

import contextlib
import gc
import os
import re
from collections.abc import Iterator

from emu.base.errors import InputError, LimitError
from emu.base.files import PathLike
from emu.base.limits import MAX_FABRIC_FILE_BYTES
from emu.fabric.model import Fabric
from emu.fabric.spec import SPEC_EXAMPLES, from_spec, is_spec
from emu.formats.fabrics import port_list, records, subnet_list
from emu.formats.text import read_text, source_name, without_colours

_MAX_LINES = MAX_FABRIC_FILE_BYTES // 32
_READERS = (
    (records.SIGNATURE, records.parse),
    (port_list.SIGNATURE, port_list.parse),
    (subnet_list.SIGNATURE, subnet_list.parse),
)
_LIKE_A_SPEC = re.compile(r"[\w-]{2,}:[^/\\]*")


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Loading makes many small objects and no cycles, and searching them for garbage would double its time."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()


@_collector_paused()
def load_fabric(source: PathLike) -> Fabric:
    """Read a file (`-` is standard input), or generate a spec. A file of that very name wins over a spec."""
    if isinstance(source, str) and not os.path.isfile(source):  # noqa: PTH113 (Path raises on a name that is too long)
        if is_spec(source):
            return from_spec(source)
        if _LIKE_A_SPEC.fullmatch(source):
            raise InputError(f"neither a file nor a spec such as {SPEC_EXAMPLES}", source)
    return parse_fabric(read_text(source), source_name(source))


def parse_fabric(text: str, source: str = "text") -> Fabric:
    """Read the text of a fabric file. Its content tells the format."""
    if text.count("\n") > _MAX_LINES:
        raise LimitError(f"holds more than the limit of {_MAX_LINES:,} lines", source)
    text = without_colours(text)
    for signature, parse in _READERS:
        if signature.search(text) and (fabric := parse(text, source)).nodes:
            return fabric
    raise InputError(
        "no node was found; emu reads the output of ibnetdiscover (plain, -g, -f or -p) and of ibdiagnet, "
        "ibsim net files, and OpenSM's subnet.lst",
        source,
    )
