"""This fails: with `allow_both_pkeys`, OpenSM 3.3.23 refuses the join of a port that holds only the full key."""

import emu


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run("mesh:2", command=["opensm", "--allow_both_pkeys"]) as net:
        await net.settle()
        await net.join("host-1", "ff12::1")
        await net.settle()
        net.assert_healed()
