"""Recognises multi-plane XDR, in which one adapter port is spread over several switch chips. emu does not model it."""

import collections
import re
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from emu.base.enums import Speed
from emu.base.errors import LimitError
from emu.fabric.names import machine_and_adapter
from emu.formats.text import excerpt

_CHIP_OF_A_BOX = re.compile(r"(MF0;.+:[^:/]+)/U[0-9]+\s*")
_WHOLE_PORT_LANES = 4


class AdapterCable(NamedTuple):
    port_guid: int
    adapter_name: str
    switch: Hashable
    """Whatever tells one chip from another in the file."""
    switch_name: str
    width: int | None
    speed: Speed | None
    place: tuple[str, int]


def refuse_planes(cables: Iterable[AdapterCable]) -> None:
    """The sign is an adapter whose XDR cables have part of a port each, and share a port GUID or a box of chips."""
    chips: dict[Hashable, set[Hashable]] = collections.defaultdict(set)
    for cable in cables:
        if cable.speed is not Speed.XDR or (cable.width or 0) >= _WHOLE_PORT_LANES:
            continue
        bundles: list[Hashable] = [(cable.port_guid, cable.adapter_name)]
        if (box := _CHIP_OF_A_BOX.fullmatch(cable.switch_name)) and all(machine_and_adapter(cable.adapter_name)):
            bundles.append((box[1], cable.adapter_name))
        for bundle in bundles:
            chips[bundle].add(cable.switch)
            if len(chips[bundle]) > 1:
                raise multi_plane_error(cable.adapter_name, cable.place)


def multi_plane_error(adapter_name: str, place: tuple[str, int]) -> LimitError:
    spread = f'a port of "{excerpt(adapter_name)}" is spread over several switch chips'
    return LimitError(f"this is a multi-plane XDR fabric, which emu does not model: {spread}", *place)
