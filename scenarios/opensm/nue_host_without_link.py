"""This fails: nue in OpenSM 3.3.23 crashes if it knows a host, but not the link to it."""

import trio

import emu


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run("mesh:2", command=["opensm", "-R", "nue", "-Q"]) as net:
        async with net.faults(loss=1, attribute="PortInfo", destination="sw-0", where=lambda smp: smp.modifier == 3):
            await trio.sleep(5)  # the cable at that port leads to the manager
        await net.settle()
        net.assert_healed()
