"""This fails: nue in OpenSM 3.3.23 crashes if the Set of any port's LID is lost."""

import trio

import emu


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run("mesh:2", command=["opensm", "-R", "nue", "-Q"]) as net:
        async with net.faults(loss=1, method="Set", attribute="PortInfo", destination="host-1"):
            await trio.sleep(5)
        await net.settle()
        net.assert_healed()
