"""This fails: nue's unicast routes are safe on a ring, but the tree of one group closes a credit loop."""

import emu


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run("torus:5", command=["opensm", "-R", "nue", "-Q"]) as net:
        await net.settle()
        net.assert_healed()
        for host in ("host-0", "host-1", "host-2"):
            await net.join(host, "ff12::3")
        await net.settle()
        net.assert_healed()
