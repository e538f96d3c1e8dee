import pytest

import emu


@pytest.mark.parametrize("source", ["1 / 0", "def (", "raise SystemExit(3)"])
def test_a_module_that_fails_as_it_is_imported_gets_one_message(tmp_path, monkeypatch, source):
    (tmp_path / "broken_engine.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(emu.InputError, match="broken_engine: cannot be imported"):
        emu.run("torus:3x3", engine="broken_engine:route")


def test_a_function_may_come_from_a_module_without_a_file():
    assert "TypeError" in emu.run("torus:3x3", engine="time:time").conclusion


async def test_a_fault_block_serves_once(emulator):
    async with emulator.run("torus:3x3") as net:
        block = net.faults(loss=0.1)
        async with block:
            pass
        with pytest.raises(emu.UsageError, match="call it again"):
            async with block:
                pass
