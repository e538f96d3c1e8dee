"""A list of switches, in an order that matters: a name or a GUID on each line, and `#` before a remark."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping

from emu.base.errors import InputError, UsageError
from emu.base.files import PathLike
from emu.base.limits import MAX_GUID_FILE_BYTES
from emu.base.text import printable
from emu.fabric.model import Fabric, Node, NodeRef
from emu.formats.text import numbered_lines, read_text, source_name

_REMARK = re.compile(r"\s+#")


class SwitchList:
    """Refuses a host, and a switch that is there already."""

    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._by_label = {switch.label: switch for switch in fabric.switches}  # the full search reads every node
        self.guids: dict[int, None] = {}

    def add(self, ref: NodeRef) -> None:
        node = self.find(ref)
        if not node.is_switch:
            raise UsageError(f"{node.label} is not a switch")
        if node.guid in self.guids:
            raise UsageError(f"{node.label} is listed twice")
        self.guids[node.guid] = None

    def find(self, ref: NodeRef) -> Node:
        return (isinstance(ref, str) and self._by_label.get(ref)) or self._fabric.node(ref)


def read_switches(path: PathLike, fabric: Fabric) -> tuple[int, ...]:
    switches = SwitchList(fabric)
    for number, line in numbered_lines(read_text(path, MAX_GUID_FILE_BYTES)):
        if (text := line.strip()) and not text.startswith("#"):
            try:
                switches.add(_without_remark(text, switches))
            except UsageError as error:
                raise InputError(str(error), source_name(path), number) from None
    if not switches.guids:
        raise InputError("no switch is listed", source_name(path))
    return tuple(switches.guids)


def _without_remark(text: str, switches: SwitchList) -> NodeRef:
    """Some names hold a `#` themselves, so the longest that is known wins."""
    ends = [match.start() for match in _REMARK.finditer(text)][:3]
    for end in reversed([*ends[1:], len(text)] if ends else []):
        with contextlib.suppress(UsageError):
            return switches.find(text[:end])
    return text[: ends[0]] if ends else text


def write(names: Iterable[str], heading: Iterable[str], remarks: Mapping[str, str]) -> Iterator[str]:
    yield from (f"# {printable(line)}\n" for line in heading)
    yield from (f"{name}  # {remarks[name]}\n" if name in remarks else f"{name}\n" for name in names)
