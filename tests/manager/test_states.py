import pytest
import trio

from emu.manager.states import Schedule


@pytest.fixture
def visited(monkeypatch):
    states = []
    original = Schedule.advance

    def advance(schedule, now_ns):
        event = original(schedule, now_ns)
        states.append(schedule.state.name)
        return event

    monkeypatch.setattr(Schedule, "advance", advance)
    return states


async def test_the_states_of_a_bring_up_a_trap_and_a_calm(emulator, visited):
    async with emulator.run("fattree:radix=4,levels=2") as net:
        await net.settle()
        await net.cut("leaf-1:3")
        await trio.sleep(11)
    sweep = ["HEAVY_SWEEPS", "FINISHED", "IDLE"]
    assert visited == [*sweep, "HOLDING_OFF", *sweep, "LIGHT_SWEEP", "READ_BACK", "FINISHED", "IDLE"]


async def test_read_back_disturbs_an_idle_manager_only_if_it_finds_something(emulator, visited):
    async with emulator.run("fattree:radix=4,levels=2", sweep_interval_s=10_000) as net:
        await trio.sleep(1)
        visited.clear()
        await trio.sleep(220)
        assert set(visited) == {"IDLE_READ_BACK", "IDLE"}
        await net.scribble("host-3", "PortInfo", lid=77)
        await trio.sleep(220)
    assert "IDLE_READ_BACK MENDING FINISHED IDLE" in " ".join(visited)
