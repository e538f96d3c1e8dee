"""A credit loop is no mere theory: all-to-all traffic deadlocks a torus under minhop, and finishes under lash."""

import trio

import emu


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run("torus:5x5", engine="minhop") as net, trio.open_nursery() as nursery:
        await net.settle()
        assert net.check().credit_loop
        nursery.start_soon(lambda: net.traffic("all-to-all", messages=2))
        deadlock = await net.until_event("deadlock")
        print("minhop deadlocks; each link waits for the next:", *deadlock.details["links"], sep="\n  ")
        nursery.cancel_scope.cancel()

    async with emulator.run("torus:5x5", engine="lash") as net:
        await net.settle()
        result = await net.traffic("all-to-all", messages=2)
        result.assert_sound()
        assert result.delivered == 25 * 24 * 2
        print(f"lash, on {net.check().lanes} lanes, delivers everything in {result.time_ns / 1e3:.0f} us")
