"""This fails: OpenSM 3.3.23 does not sweep again for a Set of lane weights that timed out."""

import trio

import emu


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run("mesh:2", command=["opensm", "-Q"]) as net:
        async with net.faults(loss=1, attribute="VLArbitrationTable", where=lambda smp: smp.modifier == 0x30000):
            await trio.sleep(5)  # that block holds the weight of VL0
        await trio.sleep(120)
        await net.settle()
        net.assert_healed()
