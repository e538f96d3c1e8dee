"""A fault at an exact moment: a switch reboots just after it was programmed, and the manager finds out."""

import emu


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run("fattree:radix=4,levels=2") as net:
        await net.until_phase("activation")
        await net.reboot("spine-0")
        await net.settle()
        net.assert_healed()
        outcomes = [event.details["outcome"] for event in net.events if event.kind == "sweep_finished"]
        assert outcomes == ["disturbed", "complete"]
