"""A cut raises a trap, the manager sends only the blocks that changed, and mending the cable brings the tables back."""

import emu


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run("fattree:radix=8,levels=3", engine="ftree") as net:
        await net.settle()
        before = net.result()
        cable = net.path("host-0", "host-127").cables[2]

        await net.cut(cable)
        assert not net.check().sound
        await net.settle()
        net.assert_healed()
        recovery = net.recoveries[-1]
        print(f"{recovery.blocks_sent} of {before.statistics.blocks_sent} blocks, in {recovery.time_ns / 1e6:.1f} ms")

        await net.restore(cable)
        await net.settle()
        assert net.result().routes_digest == before.routes_digest
