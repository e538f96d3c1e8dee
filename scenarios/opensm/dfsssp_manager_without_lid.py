"""This fails: dfsssp in OpenSM 3.3.23 crashes if the Set of the manager's own LID is lost. So does sssp."""

import trio

import emu


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run("mesh:2", command=["opensm", "-R", "dfsssp", "-Q"]) as net:
        async with net.faults(loss=1, method="Set", attribute="PortInfo", destination="host-0"):
            await trio.sleep(5)
        await net.settle()
        net.assert_healed()
