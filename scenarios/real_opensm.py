"""The real OpenSM manages the fabric, loses a spine, and heals it, while emu judges its tables.

Inside `emu.serving`, programs attach through libumad2sim and virtual time keeps to the wall clock. Their timing is
the operating system's, so unlike other scenarios this one has a different trace each time.
"""

import shutil

import emu


async def scenario(emulator: emu.Emulator) -> None:
    if missing := [program for program in ("opensm", "ibsim-run", "sminfo") if shutil.which(program) is None]:
        print(f"skipped: needs {', '.join(missing)}")
        return
    async with (
        emulator.run("fattree:radix=8,levels=2", manager=False, loss=0.01) as net,
        emu.serving(net) as server,
        server.start("opensm", "-R", "ftree", "-f", "osm.log", "-s", 1),
    ):
        await server.until_up()
        print((await server.run("sminfo", at="host-31")).stdout.strip())

        await net.crash("spine-0")
        assert not (await server.check()).up
        await server.until_up()
        (await server.check()).assert_sound()

        traffic = await net.traffic("permutation", message_bytes=4096, messages=1)
        assert traffic.delivered == traffic.sent
        counts = server.statistics()
        print(f"OpenSM sent {counts.smps_sent:,} SMPs, {counts.resent} of them again after a loss")
