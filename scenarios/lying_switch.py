"""A spine acknowledges every write to its forwarding table, and keeps none. It is found out, and routed around."""

import trio

import emu


async def forgetful(switch: emu.SwitchAgent) -> None:
    async for request in switch:
        writes_table = (request.method, request.attribute) == ("Set", "LinearForwardingTable")
        await switch.answer(request, apply=not writes_table)


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run("fattree:radix=4,levels=2") as net:
        async with net.firmware("spine-1", forgetful):
            await net.settle()
            assert not net.check().sound  # although every SMP was acknowledged
            await trio.sleep(240)
            assert any(warning.startswith("spine-1 keeps acknowledging") for warning in net.result().warnings)
            assert net.check().unreachable_pairs == 0
        await trio.sleep(30)
        net.assert_healed()
