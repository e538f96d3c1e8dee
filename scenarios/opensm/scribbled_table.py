"""This fails: OpenSM 3.3.23 does not read a table back in its light sweeps, so a stray Set stays in place."""

import trio

import emu


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run("fattree:radix=4,levels=2", command=["opensm"]) as net:
        await net.settle()
        await (await net.port("spine-0")).set("LinearForwardingTable", bytes([255]) * 64, path=(0,))
        await trio.sleep(120)
        await net.settle()
        net.assert_healed()
