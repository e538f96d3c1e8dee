"""This fails: OpenSM 3.3.23 clears PortStateChange after it has read the ports, and so misses a link that came up."""

import emu


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run("fattree:radix=4,levels=2", manager=False) as net, emu.serving(net) as server:
        await net.cut("leaf-1:3")
        async with server.start("opensm", "-f", "osm.log"):
            async with net.hold(method="Set", attribute="SwitchInfo") as held:
                await held.wait()  # discovery is over, and no switch has a LID to send a trap from
                await net.restore("leaf-1:3")
            await net.settle()
            net.assert_healed()
