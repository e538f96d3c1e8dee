"""A switch that takes 10 ms for each SMP, and has room for one more, drops most of a window of four."""

import emu


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run("torus:3x3") as net, net.slow("sw-1-1", service_s=0.01, queue=1):
        await net.settle()
        net.assert_healed()
        statistics = net.statistics()
        assert statistics.smps_retried > 0
        print(f"up after {statistics.time_ns / 1e9:.1f} s, with {statistics.smps_retried} SMPs sent again")
