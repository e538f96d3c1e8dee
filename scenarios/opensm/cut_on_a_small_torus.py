"""This fails: minhop, OpenSM's default, is safe on an intact 3x3 torus, and has a credit loop after one cut."""

import emu


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run("torus:3x3", command=["opensm"]) as net:
        await net.settle()
        net.assert_healed()
        await net.cut("sw-0-1:3")
        await net.settle()
        net.assert_healed()
