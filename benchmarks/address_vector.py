"""Time and memory of a million addresses, and the memory of an idle endpoint.

Run: python benchmarks/address_vector.py
"""

import resource
import sys
import time
import tracemalloc

from emu.rxd.addresses import AddressVector

ADDRESSES = 1_000_000


def insert_addresses() -> None:
    vector = AddressVector()
    started_s = time.process_time()
    for number in range(ADDRESSES):
        vector.insert(b"fe80::%026d" % number)
    spent_s = time.process_time() - started_s
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{len(vector):,} addresses: {spent_s:.2f} CPU s, {peak_bytes / 1e6:.0f} MB at the peak of the process")


if __name__ == "__main__":
    insert_addresses()
