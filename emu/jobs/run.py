"""The main job as one plain call: bring a fabric up, perhaps break something, and judge the result."""

from collections.abc import Callable, Sequence
from typing import Unpack

from emu.base.events import Event, Progress, no_progress
from emu.base.files import PathLike
from emu.fabric.model import Cable, EndRef, NodeRef
from emu.scenario.config.options import Options
from emu.scenario.config.setup import FabricSource, configured, require_lists
from emu.scenario.emulator import Emulator
from emu.scenario.result import Result


def run(
    fabric: FabricSource,
    *,
    seed: int = 0,
    cut: Sequence[EndRef | Cable] = (),
    fail: Sequence[NodeRef] = (),
    drain: Sequence[EndRef | Cable] = (),
    max_moved_pairs: int = 1000,
    on_event: Callable[[Event], None] | None = None,
    progress: Progress = no_progress,
    pcap: PathLike | None = None,
    timeline: PathLike | None = None,
    history: bool | None = None,
    **options: Unpack[Options],
) -> Result:
    """Discover, route and program a fabric, and check the tables that its switches then hold.

    The switches and cables in `drain` are then drained, those in `cut` and `fail` go down together, and the result is
    the healed subnet's. With `history`, the default under any manager but emu's, an unsound verdict has `causes`.
    """
    require_lists(cut=cut, fail=fail, drain=drain)
    options = configured(options, "--drain asks for emu's manager" if drain else None)

    async def job(emulator: Emulator) -> Result:
        async with emulator.run(fabric, **options) as net:
            what_if = None
            parts = list(drain), list(cut), list(fail)
            if any(parts):
                from emu.jobs.what_if import WhatIfRun  # noqa: PLC0415 - importing it takes 3 ms

                what_if = WhatIfRun(net, *parts)  # now, so that a wrong name is refused at once
            await net.settle()
            progress("checking", 0, 0)
            return await what_if.result(max_moved_pairs) if what_if else net.result()

    return Emulator(
        seed, time_limit_s=None, on_event=on_event, progress=progress, pcap=pcap, timeline=timeline, history=history
    ).execute(job)
