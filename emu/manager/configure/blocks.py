"""Keeping tables other than the LFT as they should be, one block at a time."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from emu.mad.requests import Request
from emu.manager.discovery.survey import SeenNode
from emu.wire.mad import GET, SET

Held: TypeAlias = dict[tuple[int, int, int], bytes]
"""What one node is known to hold, by the place of each block."""


class Block(NamedTuple):
    port: int
    """The one to ask on: a host answers for that port."""
    attribute: int
    modifier: int
    data: bytes

    @property
    def place(self) -> tuple[int, int, int]:
        return self.port, self.attribute, self.modifier


def write_requests(node: SeenNode, wanted: Iterable[Block], held: Held) -> Iterator[Request]:
    """For those that it is not known to hold. Forget `held` if one fails."""
    for block in wanted:
        if held.get(block.place) != block.data:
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
