"""Hold replies and release them one by one, to get one exact discovery order whatever the seed."""

import emu

WANTED = ["spine-2", "spine-0", "spine-3", "spine-1"]


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run("fattree:radix=8,levels=2", max_smps=16) as net:
        async with net.hold(attribute="NodeInfo", method="GetResp", where=lambda p: p.source.name in WANTED) as held:
            replies = {packet.source.name: packet for packet in await held.wait(len(WANTED))}
            await held.release(*(replies[name] for name in WANTED))
        await net.settle()
        order = [net.fabric.node(guid).name for guid in net.result().discovery_order]
        assert order[:5] == ["leaf-0", *WANTED]
