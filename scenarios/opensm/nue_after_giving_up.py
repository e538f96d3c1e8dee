"""This fails: once nue in OpenSM 3.3.23 has given up on a fabric, it crashes in the next sweep."""

import trio

import emu


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run("mesh:2", command=["opensm", "-R", "nue", "-Q"]) as net:
        async with net.faults(loss=1, attribute="PortInfo", destination="sw-1", where=lambda smp: smp.modifier != 0):
            await trio.sleep(5)  # the switch is found, but none of its cabled ports is read
        await net.settle()
        net.assert_healed()
