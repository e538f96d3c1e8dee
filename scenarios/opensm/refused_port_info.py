"""This fails: OpenSM 3.3.23 takes the empty data of a refused Get for a port's own, and sets an MTU of 256."""

import trio

import emu


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run("mesh:2x2", command=["opensm", "-R", "dor"]) as net:
        await net.settle()
        async with net.faults(
            refuse=1, method="Get", attribute="PortInfo", destination="sw-0-0", where=lambda smp: smp.modifier == 1
        ):
            await net.reboot("sw-0-1", down_s=0)
            await trio.sleep(12)
        await trio.sleep(120)
        await net.settle()
        net.assert_healed()
