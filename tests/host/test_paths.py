from emu.host.paths import PathCache


async def test_an_offset_that_would_give_lid_0_is_dropped_and_not_asked_about_for_ever(emulator):
    async with emulator.run("fattree:radix=4,levels=2") as net:
        await net.settle()
        network, found = net._emulation.network, []
        manager_guid = network.port("host-0").guid
        paths = PathCache(network.attach("host-5"), network.kernel, lambda: lambda: False)
        paths.choose(manager_guid, 1)  # and its base LID is 1
        paths.resolve(manager_guid, found.append)
        await net.settle()
        await net.until_event("idle")
        assert [path.destination_lid for path in found] == [1]
