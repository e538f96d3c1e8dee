"""Fabrics of director switches: `auto` beside the tables that OpenSM's dfsssp writes on ibsim.

    python -m tests.routing.beside_opensm

Both routings are scored by `emu compare`, on the same permutations.
"""

import tempfile
from pathlib import Path

import emu
from tests import peers
from tests.routing import directors


def main():
    for name, build in directors.MEASURED.items():
        with tempfile.TemporaryDirectory() as folder:
            net_file = Path(folder) / "fabric.net"
            result = emu.run(build())
            result.write(folder)
            (theirs := Path(folder) / "opensm").mkdir()
            with peers.ibsim(net_file, theirs, "-S", "1024", "-N", "8192", "-P", "65536") as environment:
                log = peers.opensm_once(environment, theirs, "-R", "dfsssp", "-Q")
            if "dfsssp tables configured" not in log:
                raise SystemExit(f"OpenSM's dfsssp did not route the {name}")
            rows = [row.to_json() for row in emu.compare(net_file, ["auto"], [theirs], samples=1000).rows][::-1]
        loads = " / ".join(f"{row['max_channel_routes']:,}" for row in rows)
        bandwidths = " / ".join(f"{row['permutation_bandwidth']:.3f}" for row in rows)
        print(f"| {name} | {len(result.fabric.hosts):,} | {loads} | {bandwidths} |", flush=True)  # noqa: T201


if __name__ == "__main__":
    main()
