"""This fails: dfsssp in OpenSM 3.3.23 crashes if it must move the paths of a port whose LID was not set."""

import trio

import emu


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run("torus:5", command=["opensm", "-R", "dfsssp", "-Q"]) as net:
        async with net.faults(loss=1, method="Set", attribute="PortInfo", destination="host-1"):
            await trio.sleep(5)
        await net.settle()
        net.assert_healed()
