"""A new manager, on another host, reads the tables that it finds and changes neither a LID nor an entry."""

import emu


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run("fattree:radix=8,levels=2", engine="minhop") as net:
        await net.settle()
        before = net.result()
        await net.restart_manager(at="host-31")
        await net.settle()
        after = net.result()
        assert after.tables.lids == before.tables.lids
        assert after.statistics.blocks_sent == before.statistics.blocks_sent
        net.assert_healed()
