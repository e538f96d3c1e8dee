"""Where the cabling departs from the shape that an engine read in it, for people and for JSON."""

import collections
from collections.abc import Iterable
from typing import Any, NamedTuple

from emu.base.text import counted
from emu.fabric.model import Cable, Fabric, distinct_labels
from emu.routing.contract import Routing

_MOST_NAMED = 4


class Departure(NamedTuple):
    """Cables that are missing, or extra, between two switches."""

    guids: tuple[int, int]
    labels: tuple[str, str]
    cables: int

    def to_json(self) -> dict[str, Any]:
        a, b = ({"node": label, "guid": f"{guid:#018x}"} for label, guid in zip(self.labels, self.guids, strict=True))
        return {"from": a, "to": b, "cables": self.cables}


def departures(routing: Routing | None) -> dict[str, list[Departure]]:
    """List a routing's departures under the keys `missing` and `extra`."""
    if routing is None:
        return {"missing": [], "extra": []}
    kinds = {"missing": routing.missing_cables, "extra": routing.extra_cables}
    return {kind: departures_of(routing.fabric, pairs) for kind, pairs in kinds.items()}


def departures_of(fabric: Fabric, pairs: list[tuple[int, int]]) -> list[Departure]:
    """Count cables, each given by its two switches' GUIDs, by pair of switches and in the order of their names."""
    known = distinct_labels(fabric.switches) if pairs else {}
    counts = collections.Counter(map(tuple, pairs)).items()
    found = (Departure((a, b), (known.get(a, hex(a)), known.get(b, hex(b))), count) for (a, b), count in counts)
    return sorted(found, key=lambda departure: departure.labels)


def cabling_json(routing: Routing | None) -> dict[str, Any]:
    return {f"{kind}_cables": [each.to_json() for each in found] for kind, found in departures(routing).items()}


def less_idle(missing: list[tuple[int, int]], idle: Iterable[Cable]) -> list[tuple[int, int]]:
    """Drop those of the missing cables that are there, and were only hidden from the engine."""
    present = collections.Counter(frozenset((cable.a.guid, cable.b.guid)) for cable in idle)
    left = []
    for pair in missing:
        present[frozenset(pair)] -= 1
        if present[frozenset(pair)] < 0:
            left.append(pair)
    return left


def cabling_notes(routing: Routing) -> list[str]:
    """Say which cables seem to be missing or misplaced.

    A few pairs of switches are named, and more are only counted.
    """
    notes = []
    for kind, found in departures(routing).items():
        if found:
            cables = counted(sum(each.cables for each in found), "cable seems", "cables seem")
            state = "missing" if kind == "missing" else "plugged into the wrong switch"
            named = [" to ".join(each.labels) + f" ({each.cables} cables)" * (each.cables > 1) for each in found]
            where = (
                f": {', '.join(named)}" if len(found) <= _MOST_NAMED else f", between {len(found):,} pairs of switches"
            )
            notes.append(f"{cables} to be {state}{where}.")
    return notes
