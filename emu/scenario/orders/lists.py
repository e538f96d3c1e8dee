"""The options that list switches, from what the user gave to GUIDs."""

import os
from collections.abc import Iterable
from typing import Any

from emu.base.errors import UsageError
from emu.fabric.model import End, Fabric
from emu.formats.settings.switch_list import ListedSwitches, SwitchList, read_switches

_THE_REST = {"discovery_order": "are found as they come", "switch_order": "follow in GUID order"}


def listed_switches(fabric: Fabric, manager: End, given: Any, name: str, warnings: list[str]) -> ListedSwitches:
    """`name` is the option's. A list may stop early, which adds a warning."""
    if isinstance(given, str) and given != "-" and not os.path.exists(given):  # noqa: PTH110 (it may be long)
        if "," in given:
            given = [word.strip() for word in given.split(",") if word.strip()]
        elif name == "switch_order":
            raise UsageError(f"switch_order is discovery, guid, random, a list or a file, and there is no file {given}")
    if isinstance(given, str | os.PathLike):
        guids = read_switches(given, fabric)
    elif not isinstance(given, Iterable) or isinstance(given, bytes | set | frozenset):
        raise UsageError(f"{name} is a file or a list of switches, not a {type(given).__name__}")
    else:
        switches = SwitchList(fabric)
        try:
            for ref in (*given, *given.last_words) if isinstance(given, ListedSwitches) else given:
                switches.add(ref)
        except UsageError as error:
            raise UsageError(f"{name}: {error}") from None
        guids = ListedSwitches(switches.guids, switches.choices)
    reachable = {guid for guid in fabric.hops_from(manager) if fabric.nodes[guid].is_switch}
    if left_out := reachable.difference(guids):
        count = len(reachable) - len(left_out)
        warnings.append(f"{name} lists {count:,} of the {len(reachable):,} switches; the rest {_THE_REST[name]}")
    return guids
