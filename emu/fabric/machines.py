"""Machines and Slurm hostlists. A subnet knows only adapters, so an adapter's machine is read from its description."""

import collections
import math
import re
from collections.abc import Iterable

from emu.base.errors import LimitError, UsageError, require_loaded
from emu.base.limits import MAX_LINE_CHARS, MAX_UNICAST_LID
from emu.base.text import counted, first_few
from emu.fabric.model import Fabric, Node
from emu.fabric.names import natural_sort_key

_PATTERN = re.compile(r"(?:[^\s,\[\]]|\[[^\[\]]*+\])+")  # Python before 3.11.5 gets `++` on a group wrong
_BRACKETS = re.compile(r"\[([^\]]*)\]")
_RANGE = re.compile(r"\s*([0-9]{1,64})(?:\s*-\s*([0-9]{1,64}))?\s*")


def machines(fabric: Fabric) -> dict[str, list[Node]]:
    """List each machine's adapters, in the order of their names.

    A host whose description names no machine is left out."""
    require_loaded(Fabric, fabric=fabric)
    found: dict[str, list[Node]] = {}
    for host in sorted(fabric.hosts, key=lambda host: natural_sort_key(host.name)):
        if machine := host.machine:
            found.setdefault(machine, []).append(host)
    return found


def hosts_in(fabric: Fabric, hostlist: str) -> list[Node]:
    """List the adapters of the machines in a Slurm hostlist such as `node-[01-64],login`, in its order."""
    known = machines(fabric)
    without_domain: dict[str, list[Node]] = collections.defaultdict(list)
    for machine, adapters in known.items():
        without_domain[_host_name(machine)] += adapters
    names = expand_hostlist(hostlist)
    found = {name: known.get(name) or without_domain.get(_host_name(name), []) for name in names}
    if absent := [name for name, adapters in found.items() if not adapters]:
        has = f"its machines are {first_few(as_hostlists(known))}" if known else "no description names a machine"
        lacks = f"{counted(len(absent), 'machine')} of the hostlist ({first_few(as_hostlists(absent))})"
        raise UsageError(f"the fabric lacks {lacks}; {has}")
    return list({adapter.guid: adapter for adapters in found.values() for adapter in adapters}.values())


def as_hostlists(names: Iterable[str]) -> list[str]:
    """Fold names into hostlists such as `node-[01-64]`. A name that a hostlist cannot hold is left as it is."""
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet  # noqa: PLC0415 - importing it takes 8 ms

    plain = {name: re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name) for name in names}
    folded = NodeSet.fromlist([name for name, fits in plain.items() if fits], resolver=RESOLVER_NOGROUP)
    return [*_PATTERN.findall(str(folded)), *(name for name, fits in plain.items() if not fits)]


def expand_hostlist(hostlist: str) -> list[str]:
    """The names that `scontrol show hostnames` gives, in its order.

    ClusterShell will not do for this: it sorts, and refuses `n[01-120]` and `n1[8-11]`.
    """
    if len(hostlist) > MAX_LINE_CHARS:
        raise _too_long()
    if re.search(r"[\[\]]", _PATTERN.sub("", hostlist)):
        raise _malformed("its brackets do not pair up")
    names: list[str] = []
    for pattern in _PATTERN.findall(hostlist):
        names += _names_in(pattern, MAX_UNICAST_LID - len(names))
    if not names:
        raise UsageError("the hostlist names no machine")
    return names


def _names_in(pattern: str, most: int) -> list[str]:
    prefix, *rest = _BRACKETS.split(pattern)
    brackets = [[_range_of(item) for item in items.split(",")] for items in rest[::2]]
    if math.prod(sum(numbers.stop - numbers.start for numbers, _ in ranges) for ranges in brackets) > most:
        raise _too_long()
    names = [prefix]
    for at, (ranges, text) in enumerate(zip(brackets, rest[1::2], strict=True), 1):
        pieces = [f"{number:0{width}}{text}" for numbers, width in ranges for number in numbers]
        if at == len(brackets):  # in Slurm the last bracket changes fastest, then the first, the second and so on
            names = [name + piece for name in names for piece in pieces]
        else:
            names = [name + piece for piece in pieces for name in names]
    return names


def _range_of(item: str) -> tuple[range, int]:
    """Parse `01-64` into its numbers, and the width to which they are padded, which is the first number's."""
    match = _RANGE.fullmatch(item)
    numbers = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
    if not (match and numbers):
        raise _malformed(f'"{item[:40]}" is neither a number nor a rising range')
    return numbers, len(match[1])


def _malformed(cause: str) -> UsageError:
    return UsageError(f"a hostlist is written like node-[01-64,70],login ({cause})")


def _too_long() -> LimitError:
    return LimitError(f"a hostlist has at most {MAX_LINE_CHARS:,} characters and {MAX_UNICAST_LID:,} names")


def _host_name(machine: str) -> str:
    return machine.partition(".")[0].casefold()
