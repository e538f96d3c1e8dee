"""This fails: OpenSM 3.3.23 becomes master without a second look for rivals, so two that start together both do."""

import trio

import emu


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run("mesh:2", command=["opensm"]) as net:
        async with net.hold(method="Get", attribute="PKeyTable", source="host-0", destination="host-1") as held:
            await held.wait()  # the first has just seen that host-1 has no manager
            await net.start_manager("host-1", priority=7)
            await trio.sleep(0.05)
        await trio.sleep(120)
        await net.settle()
        net.assert_healed()
