"""This fails: OpenSM 3.3.23 clears PortStateChange after it has read the ports, and so misses a link that came up."""

import trio

import emu


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run("fattree:radix=4,levels=2", command=["opensm"]) as net:
        await net.cut("leaf-1:3")
        async with net.hold(method="Set", attribute="SwitchInfo") as held:
            await held.wait()  # discovery is over, and no switch has a LID to send a trap from
            await net.restore("leaf-1:3")
        await trio.sleep(120)
        await net.settle()
        net.assert_healed()
