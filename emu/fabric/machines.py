"""Machines, which the adapters that a subnet knows as hosts are parts of."""

import collections
import math
import re
from collections.abc import Iterable

from emu.base.errors import LimitError, UsageError
from emu.base.limits import MAX_LINE_CHARS, MAX_UNICAST_LID
from emu.base.text import counted, first_few
from emu.fabric.guards import require_loaded
from emu.fabric.model import Fabric, Node

_PATTERN = re.compile(r"(?:[^,!&^\[\]]|\[[^\[\]]*+\])++")
_BRACKETS = re.compile(r"\[([^\]]*)\]")
_RANGE = re.compile(r"([0-9]+)-([0-9]+)")
_DIGITS = re.compile(r"([0-9]+)")


def machines(fabric: Fabric) -> dict[str, list[Node]]:
    """List each machine's adapters, in the order of their names.

    A host whose description names no machine is left out."""
    require_loaded(Fabric, fabric=fabric)
    found: dict[str, list[Node]] = {}
    for host in sorted(fabric.hosts, key=lambda host: _with_numbers_in_order(host.name)):
        if machine := host.machine:
            found.setdefault(machine, []).append(host)
    return found


def hosts_in(fabric: Fabric, hostlist: str) -> list[Node]:
    """List the adapters of the machines in a Slurm hostlist such as `node-[01-64],login`."""
    known = machines(fabric)
    without_domain: dict[str, list[Node]] = collections.defaultdict(list)
    for machine, adapters in known.items():
        without_domain[_host_name(machine)] += adapters
    found = {name: known.get(name) or without_domain.get(_host_name(name), []) for name in _expanded(hostlist)}
    if absent := [name for name, adapters in found.items() if not adapters]:
        has = f"its machines are {first_few(as_hostlists(known))}" if known else "no description names a machine"
        lacks = f"{counted(len(absent), 'machine')} of the hostlist ({first_few(as_hostlists(absent))})"
        raise UsageError(f"the fabric lacks {lacks}; {has}")
    return list({adapter.guid: adapter for adapters in found.values() for adapter in adapters}.values())


def as_hostlists(names: Iterable[str]) -> list[str]:
    """Machines' names, folded: `node-[01-64]`, `login`. A name that a hostlist cannot hold stands as it is."""
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

    plain = {name: re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name) for name in names}
    folded = NodeSet.fromlist([name for name, fits in plain.items() if fits], resolver=RESOLVER_NOGROUP)
    return [*_PATTERN.findall(str(folded)), *(name for name, fits in plain.items() if not fits)]


def _expanded(hostlist: str) -> list[str]:
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

    hostlist = ",".join(hostlist.replace(", ", ",").split())
    if len(hostlist) > MAX_LINE_CHARS or _most_names(hostlist) > MAX_UNICAST_LID:
        raise LimitError(f"a hostlist has at most {MAX_LINE_CHARS:,} characters and {MAX_UNICAST_LID:,} names")
    try:
        names = list(NodeSet(hostlist.strip(","), resolver=RESOLVER_NOGROUP))
    except (NodeSetException, ValueError) as error:
        raise UsageError(f"a hostlist is written like node-[01-64,70],login ({error})") from None
    if not names:
        raise UsageError("the hostlist names no machine")
    return names


def _most_names(hostlist: str) -> float:
    """ClusterShell spells a range out as it reads it, so the size must be known before."""

    def size(item: str) -> float:
        span = _RANGE.search(item)
        return abs(float(span[2][:30]) - float(span[1][:30])) + 1 if span else 1

    parts = (_BRACKETS.findall(pattern) for pattern in _PATTERN.findall(hostlist))
    return sum(math.prod(sum(map(size, items.split(","))) for items in brackets) for brackets in parts)


def _host_name(machine: str) -> str:
    return machine.partition(".")[0].casefold()


def _with_numbers_in_order(name: str) -> list[str | int]:
    return [int(part[:30]) if at % 2 else part for at, part in enumerate(_DIGITS.split(name))]
