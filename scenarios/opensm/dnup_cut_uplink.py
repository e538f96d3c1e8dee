"""This fails: after one cut, dnup gives a leaf no route to a spine. So does updn."""

import emu


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run("fattree:down=2x2,up=2", command=["opensm", "-R", "dnup"]) as net:
        await net.settle()
        net.assert_healed()
        await net.cut("leaf-1:4")
        await net.settle()
        net.assert_healed()
