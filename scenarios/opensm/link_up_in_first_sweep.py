"""This fails: OpenSM 3.3.23 clears PortStateChange after it has read the ports, and so misses a link that came up."""

import emu


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run("fattree:radix=4,levels=2", manager=False) as net, emu.serving(net) as server:
        await net.cut("leaf-1:3")
        async with server.start("opensm", "-f", "osm.log"):
            await net.until_packet(method="Set", attribute="PortInfo")  # discovery is over, and no trap can be sent yet
            await net.restore("leaf-1:3")
            await net.settle()
            net.assert_healed()
