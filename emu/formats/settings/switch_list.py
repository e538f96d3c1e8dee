"""A list of switches, in an order that matters: a name or a GUID on each line, and `#` before a remark.

A word such as `replies=0.2.1` may stand among them. It records which held reply landed at each turn of a discovery.
"""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Self

from emu.base.errors import InputError, UsageError
from emu.base.files import PathLike
from emu.base.limits import MAX_GUID_FILE_BYTES
from emu.base.text import printable
from emu.fabric.model import Fabric, Node, NodeRef
from emu.formats.text import read_text, source_name, stripped_lines

_REMARK = re.compile(r"\s+#")
_CHOICES = re.compile(r"replies=([0-9]{1,9}(?:\.[0-9]{1,9})*)")


class ListedSwitches(tuple[int, ...]):
    """Switch GUIDs in order. `choices` has the numbers of the list's `replies=` word, if it had one."""

    choices: tuple[int, ...]

    def __new__(cls, guids: Iterable[int], choices: Iterable[int] = ()) -> Self:
        listed = super().__new__(cls, guids)
        listed.choices = tuple(choices)
        return listed

    @property
    def last_words(self) -> list[str]:
        """What follows the switches when they are written out."""
        return [f"replies={'.'.join(map(str, self.choices))}"] * bool(self.choices)


class SwitchList:
    """Collects the entries of a list, and refuses a host or a switch that is listed twice."""

    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._by_label = {switch.label: switch for switch in fabric.switches}  # the full search reads every node
        self.guids: dict[int, None] = {}
        self.choices: tuple[int, ...] = ()

    def add(self, ref: NodeRef) -> None:
        if isinstance(ref, str) and (choices := _CHOICES.fullmatch(ref)):
            self.choices = tuple(map(int, choices[1].split(".")))
            return
        node = self.find(ref)
        if not node.is_switch:
            raise UsageError(f"{node.label} is not a switch")
        if node.guid in self.guids:
            raise UsageError(f"{node.label} is listed twice")
        self.guids[node.guid] = None

    def find(self, ref: NodeRef) -> Node:
        return (isinstance(ref, str) and self._by_label.get(ref)) or self._fabric.node(ref)


def read_switches(path: PathLike, fabric: Fabric) -> ListedSwitches:
    switches = SwitchList(fabric)
    for line, place in stripped_lines(read_text(path, MAX_GUID_FILE_BYTES), source_name(path)):
        if line and not line.startswith("#"):
            try:
                switches.add(_without_remark(line, switches))
            except UsageError as error:
                raise InputError(str(error), *place) from None
    if not switches.guids:
        raise InputError("no switch is listed", source_name(path))
    return ListedSwitches(switches.guids, switches.choices)


def _without_remark(text: str, switches: SwitchList) -> NodeRef:
    """Cut the remark off a line. Some names hold a `#` themselves, so the longest that names a node wins."""
    ends = [match.start() for match in _REMARK.finditer(text)][:3]
    for end in reversed([*ends[1:], len(text)] if ends else []):
        with contextlib.suppress(UsageError):
            return switches.find(text[:end])
    return text[: ends[0]] if ends else text


def write(names: Iterable[str], heading: Iterable[str], remarks: Mapping[str, str]) -> Iterator[str]:
    yield from (f"# {printable(line)}\n" for line in heading)
    yield from (f"{name}  # {remarks[name]}\n" if name in remarks else f"{name}\n" for name in names)
