"""The search for the node that a user means by a name, a GUID or a LID."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from emu.base.errors import UsageError
from emu.base.text import first_few
from emu.fabric.names import short_name

if TYPE_CHECKING:
    from emu.fabric.model import Fabric, Node

NodeAndPort: TypeAlias = "tuple[Node, int | None]"
"""The port is None unless the reference was to one port."""

_GUID = re.compile(r"(?:0x|[SHR]-)?([0-9a-f]{1,16})", re.IGNORECASE)
_NAME_WITH_GUID = re.compile(r".* \(0x([0-9a-f]{16})\)", re.DOTALL)
_LID = re.compile(r"(?:lid[ :=]?)?(?:0x([0-9a-f]{1,4})|([0-9]{1,5}))", re.IGNORECASE)

# The first of these under which any node has the name decides.
_NAMES: tuple[Callable[["Node"], str], ...] = (
    lambda node: node.name,
    lambda node: node.alias,
    lambda node: node.name.strip(),  # real descriptions often end in a space that nobody can see
    lambda node: short_name(node.name) if node.is_switch else "",
    lambda node: short_name(node.alias) if node.is_switch else "",
    lambda node: node.machine,
)


def find_text(fabric: "Fabric", text: str) -> "NodeAndPort | None":
    """A name wins over a GUID, and a GUID over a LID."""
    if named := _named(fabric, text):
        if len(named) > 1:
            raise _ambiguous(text, named)
        return named[0], None
    guid = _GUID.fullmatch(text) or _NAME_WITH_GUID.fullmatch(text)
    if guid and (found := find_guid(fabric, int(guid[1], 16))):
        return found
    return _find_lid(fabric, text)


def find_guid(fabric: "Fabric", guid: int) -> "NodeAndPort | None":
    if guid in fabric.nodes:
        return fabric.nodes[guid], None
    return next(((node, port) for node, port in fabric.end_ports() if node.address(port).guid == guid), None)


def lid_in(text: str) -> int | None:
    """The LID that `73`, `0x49` or `lid:73` stands for."""
    match = _LID.fullmatch(text)
    return match and (int(match[1], 16) if match[1] else int(match[2]))


def not_named(fabric: "Fabric", text: str) -> UsageError:
    if (lid := lid_in(text)) is not None:
        return UsageError(f'no node is named "{text}", and no port of the fabric holds LID {lid}')
    import difflib

    names = sorted({short_name(node.name) for node in fabric.nodes.values()})
    close = [name for name in names if text.lower() in name.lower()][:3]
    close = close or difflib.get_close_matches(text[:100], names[:5000], n=3)
    hint = "; did you mean " + " or ".join(f'"{name}"' for name in close) + "?" if close else ""
    return UsageError(f'no node is named "{text}"{hint}')


def _named(fabric: "Fabric", text: str) -> "list[Node]":
    wanted = {text, text.strip()} - {""}
    for name_of in _NAMES:
        if named := [node for node in fabric.nodes.values() if name_of(node) in wanted]:
            return [node for node in named if name_of(node) == text] or named
    return []


def _find_lid(fabric: "Fabric", text: str) -> "NodeAndPort | None":
    if not (lid := lid_in(text)):
        return None
    addresses = ((node, port, node.address(port)) for node, port in fabric.end_ports())
    holders = [(node, port) for node, port, (_, base, lmc) in addresses if base and base <= lid < base + (1 << lmc)]
    if len(holders) > 1:
        labels = first_few([node.label for node, _ in holders])
        raise UsageError(f"{len(holders)} ports hold LID {lid}; give one by its name: {labels}")
    return holders[0] if holders else None


def _ambiguous(text: str, nodes: "list[Node]") -> UsageError:
    names = sorted({node.name.strip() for node in nodes})
    if len(names) == len(nodes):
        choices = first_few([f'"{name}"' for name in names], 8)
        return UsageError(f'"{text}" stands for {len(nodes)} nodes; give one of {choices}')
    guids = first_few([f"{node.guid:#018x}" for node in nodes], 8)
    return UsageError(f'{len(nodes)} nodes are named "{text}"; give one of their GUIDs: {guids}')
