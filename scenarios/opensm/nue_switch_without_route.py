"""This fails: under heavy loss, nue in OpenSM 3.3.23 crashes on a switch that its search did not reach."""

import trio

import emu


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run("torus:5", command=["opensm", "-R", "nue", "-Q"], seed=1) as net:
        async with net.faults(loss=0.4):
            await trio.sleep(60)
        await net.settle()
        net.assert_healed()
