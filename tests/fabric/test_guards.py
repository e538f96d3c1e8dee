from pathlib import Path

import pytest

import emu

RING = emu.torus([3])


@pytest.mark.parametrize("source", ["torus:3", Path("fabric.net"), None])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda source: emu.diff(source, RING), "before must be .*emu.load_fabric"),
        (lambda source: emu.diff(RING, source), "after must be .*emu.load_fabric"),
        (emu.to_networkx, "fabric must be .*emu.load_fabric"),
        (lambda source: emu.trace_path(source, emu.Tables.empty(RING), "host-0", "host-1"), "emu.load_fabric"),
        (lambda source: emu.trace_path(RING, source, "host-0", "host-1"), "tables must be .*emu.load_tables"),
        (emu.route, "fabric must be .*emu.load_fabric"),
        (lambda source: emu.check(source, emu.Tables.empty(RING)), "fabric must be .*emu.load_fabric"),
        (lambda source: emu.check(RING, source), "tables must be .*emu.load_tables"),
        (lambda source: emu.load_tables("opensm-lfts.dump", source), "fabric must be .*emu.load_fabric"),
        (emu.from_networkx, "must be a networkx graph"),
    ],
)
def test_a_source_in_place_of_its_object_is_refused(call, message, source):
    with pytest.raises(emu.UsageError, match=message):
        call(source)


async def test_only_a_running_subnet_can_be_served():
    with pytest.raises(emu.UsageError, match=r"emulator\.run"):
        await emu.serving(RING).__aenter__()
