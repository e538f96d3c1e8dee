"""This fails: under loss, sssp in OpenSM 3.3.23 crashes on a member of a group whose link it does not know."""

import contextlib

import trio

import emu


async def scenario(emulator: emu.Emulator) -> None:
    async with (
        emulator.run("fattree:down=2x2,up=2", command=["opensm", "-R", "sssp"], seed=94) as net,
        net.faults(loss=0.2),
    ):
        for host in ("host-0", "host-2", "host-1"):
            with contextlib.suppress(emu.RequestError, emu.UsageError):  # the join may be lost
                member = await net.join(host, "ff12::1")
                await member.send(host.encode())
        await trio.sleep(60)
