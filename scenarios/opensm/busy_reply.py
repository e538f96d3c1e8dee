"""This fails: after one busy reply to an LFT Set, OpenSM 3.3.23 does not write that block again."""

import itertools

import emu


async def scenario(emulator: emu.Emulator) -> None:
    sets = itertools.count()
    async with (
        emulator.run("fattree:radix=4,levels=2", manager=False) as net,
        net.faults(busy=1, method="Set", attribute="LinearForwardingTable", where=lambda _: next(sets) == 0),
        emu.serving(net) as server,
        server.start("opensm", "-f", "osm.log"),
    ):
        await net.settle()
        net.assert_healed()
