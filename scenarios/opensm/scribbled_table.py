"""This fails: OpenSM 3.3.23 does not read a table back in its light sweeps, so a stray Set stays in place."""

import emu


async def scenario(emulator: emu.Emulator) -> None:
    async with (
        emulator.run("fattree:radix=4,levels=2", manager=False) as net,
        emu.serving(net) as server,
        server.start("opensm", "-f", "osm.log"),
    ):
        await net.settle()
        await (await net.port("spine-0")).set("LinearForwardingTable", bytes([255]) * 64, path=(0,))
        await net.settle()
        net.assert_healed()
