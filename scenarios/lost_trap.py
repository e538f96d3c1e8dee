"""A lost trap only delays the healing: the periodic light sweep finds the change."""

import emu


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run("torus:4x4") as net:
        await net.settle()
        async with net.faults(loss=1.0, method="Trap"):
            await net.cut("sw-2-2:1")
            await net.settle()
        net.assert_healed()
        recovery = net.recoveries[-1]
        assert recovery.noticed_ns - recovery.started_ns > 9e9
        print(f"noticed after {(recovery.noticed_ns - recovery.started_ns) / 1e9:.1f} s")
