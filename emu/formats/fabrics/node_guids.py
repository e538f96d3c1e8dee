"""The node GUIDs of adapters, for the files that give only those of their ports."""

from collections.abc import Collection, Container

from emu.base.enums import Speed


def infer_node_guids(ports: Collection[tuple[int, int, Speed | None]], known: Container[int] = ()) -> dict[int, int]:
    """By port GUID. Each of `ports` is a GUID, a port number and the cable's speed; `known` are node GUIDs.

    Adapters up to FDR add the port's number to their own GUID, which is even, and so do simulators. Later ones show
    each port as a node, with one GUID for both; an even GUID on a port 1 gives them away.
    """
    has_later_adapters = any(number == 1 and guid % 2 == 0 for guid, number, _ in ports)
    node_guids: dict[int, int] = {}
    for guid, number, speed in sorted(ports, key=lambda port: port[:2]):
        base = guid - number
        is_later = has_later_adapters and speed is not None and speed >= Speed.EDR
        possible = base > 0 and node_guids.get(base) != base
        likely = base in known or (guid not in known and (number > 1 or (base % 2 == 0 and not is_later)))
        node_guids.setdefault(guid, base if possible and likely else guid)
    return node_guids
