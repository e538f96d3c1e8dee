"""Time and memory of a million addresses, and the memory of an idle endpoint.

Run: python benchmarks/address_vector.py
"""

import resource
import sys
import time
import tracemalloc

import trio

import emu
from emu.host.rxd.addresses import AddressVector

ADDRESSES = 1_000_000


def insert_addresses() -> None:
    vector = AddressVector()
    started_s = time.process_time()
    for number in range(ADDRESSES):
        vector.insert(b"fe80::%026d" % number)
    spent_s = time.process_time() - started_s
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{len(vector):,} addresses: {spent_s:.2f} CPU s, {peak_bytes / 1e6:.0f} MB at the peak of the process")


async def open_endpoints(emulator: emu.Emulator) -> None:
    async with emulator.run("fattree:radix=16,levels=2") as net:
        await net.settle()
        first, *others = net.fabric.hosts
        hub = await net.endpoint(first)
        await hub.send(first, b"loads the code")
        tracemalloc.start()
        endpoints = [await net.endpoint(host) for host in others]
        opened_bytes = tracemalloc.get_traced_memory()[0]
        for endpoint in endpoints:
            await endpoint.send(hub.address, b"")
            await hub.receive()
        await trio.sleep(1)
        used_bytes = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    print(f"an idle endpoint: {opened_bytes / len(others) / 1e3:.1f} kB")
    print(
        f"after one message: {used_bytes / len(others) / 1e3:.1f} kB, with its peer's state and its share of the lanes"
    )


if __name__ == "__main__":
    insert_addresses()
    emu.Emulator().execute(open_endpoints)
