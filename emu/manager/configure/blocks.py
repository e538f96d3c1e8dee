"""Keeping the P_Key and multicast tables as they should be, one block at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from emu.base.limits import MAX_MULTICAST_GROUPS
from emu.mad.requests import Request
from emu.manager.discovery.survey import SeenNode
from emu.wire.mad import GET, MULTICAST_FORWARDING_TABLE, SET

Held: TypeAlias = dict[tuple[int, int, int], bytes]
"""What one node is known to hold, by the place of each block."""

_NO_PORTS = bytes(64)


class Block(NamedTuple):
    port: int
    """The one to ask on: a host answers for that port."""
    attribute: int
    modifier: int
    data: bytes

    @property
    def place(self) -> tuple[int, int, int]:
        return self.port, self.attribute, self.modifier


def multicast_blocks(switch: SeenNode, in_use: Mapping[int, bytearray], held: Held | None = None) -> Iterator[Block]:
    """All blocks of a table, given those with entries by their modifiers. With `held`, those that may need writing.

    The first block always may, since another manager would have begun there.
    """
    from emu.wire import multicast  # noqa: PLC0415 - it takes 2 ms

    assert switch.switch_info is not None
    count = -(-min(switch.switch_info.multicast_capacity, MAX_MULTICAST_GROUPS) // multicast.GROUPS_PER_BLOCK)
    first_ports = multicast.first_ports(switch.node_info.port_count)
    for number in range(count):
        modifiers = [multicast.masks_modifier(first_port, number) for first_port in first_ports]
        is_needed = held is None or not number or not in_use.keys().isdisjoint(modifiers)
        for modifier in modifiers:
            if is_needed or (0, MULTICAST_FORWARDING_TABLE, modifier) in (held or ()):
                yield Block(0, MULTICAST_FORWARDING_TABLE, modifier, bytes(in_use.get(modifier, _NO_PORTS)))


def write_requests(node: SeenNode, wanted: Iterable[Block], held: Held, *, as_at_power_on: bool) -> Iterator[Request]:
    """For the blocks that the node is not known to hold. Forget `held` if one fails.

    If they are wanted `as_at_power_on`, only those are written that were found to be wrong.
    """
    for block in list(wanted):
        if held.get(block.place, block.data if as_at_power_on else None) != block.data:
            held[block.place] = block.data
            yield Request(node.path_to(block.port), SET, block.attribute, block.modifier, block.data)


def checking_requests(
    node: SeenNode, wanted: Iterable[Block], held: Held, on_wrong: Callable[[int], None]
) -> Iterator[Request]:
    """Note what the node really holds, so that the next sweep mends it."""

    def on_reply(block: Block, data: bytes) -> None:
        if data != block.data:
            held[block.place] = data
            on_wrong(node.guid)

    for block in wanted:
        yield Request(node.path_to(block.port), GET, block.attribute, block.modifier, b"", on_reply, block)
