"""This fails: after a busy reply to an LFT Set, OpenSM 3.3.23 does not write that block again."""

import trio

import emu


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run("fattree:radix=4,levels=2", command=["opensm"]) as net:
        async with net.faults(busy=1, method="Set", attribute="LinearForwardingTable", destination="spine-0"):
            await trio.sleep(1)
        await trio.sleep(120)
        await net.settle()
        net.assert_healed()
