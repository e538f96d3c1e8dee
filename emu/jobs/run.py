"""The main job as one plain call: bring a fabric up, perhaps break something, and judge the result."""

from collections.abc import Callable, Sequence
from typing import Unpack

import attrs

from emu.base.errors import UsageError
from emu.base.events import Event, Progress, no_progress
from emu.base.files import PathLike
from emu.fabric.model import Cable, EndRef, Node, NodeRef
from emu.scenario import lowlevel
from emu.scenario.emulator import Emulator
from emu.scenario.options import Options
from emu.scenario.result import Result, WhatIf
from emu.scenario.setup import FabricSource, require_lists
from emu.scenario.subnet import Subnet


def run(
    fabric: FabricSource,
    *,
    seed: int = 0,
    cut: Sequence[EndRef | Cable] = (),
    fail: Sequence[NodeRef] = (),
    max_moved_pairs: int = 1000,
    on_event: Callable[[Event], None] | None = None,
    progress: Progress = no_progress,
    pcap: PathLike | None = None,
    timeline: PathLike | None = None,
    **options: Unpack[Options],
) -> Result:
    """Discover, route and program a fabric, and check the tables that its switches then hold.

    With `cut` or `fail`, those cables and nodes then go down together, and the result is the healed subnet's.
    """
    require_lists(cut=cut, fail=fail)

    async def job(emulator: Emulator) -> Result:
        async with emulator.run(fabric, **options) as net:
            cables, nodes = [net.fabric.cable(ref) for ref in cut], [net.fabric.node(ref) for ref in fail]
            for node in nodes:
                if node.guid == lowlevel.manager_port(net).guid:
                    raise UsageError(f"the manager runs on {node.label}; put it elsewhere to see that node fail")
            await net.settle()
            progress("checking", 0, 0)
            result = net.result()
            return await _what_if(net, result, cables, nodes, max_moved_pairs) if cables or nodes else result

    return Emulator(
        seed, time_limit_s=None, on_event=on_event, progress=progress, pcap=pcap, timeline=timeline
    ).execute(job)


async def _what_if(net: Subnet, before: Result, cables: list[Cable], nodes: list[Node], max_pairs: int) -> Result:
    from emu.verify.changes import moved_pairs

    for cable in cables:
        await net.cut(cable)
    for node in nodes:
        await net.crash(node)
    await net.settle()
    after = net.result()
    old, new = before.verdict.fabric, after.verdict.fabric
    moved = moved_pairs(old, before.tables, new, after.tables, max_pairs)
    accounted_for = new.nodes.keys() | {node.guid for node in nodes}
    what_if = WhatIf(
        recovery=net.recoveries[-1] if net.recoveries else None,
        hosts_cut_off=[host.label for host in old.hosts if host.guid not in accounted_for],
        moved_pair_count=moved.count,
        moved_pairs=moved.pairs,
        before=before.verdict,
    )
    return attrs.evolve(after, what_if=what_if)
