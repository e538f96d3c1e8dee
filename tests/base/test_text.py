from emu.base.text import counted, duration, printable


def test_nothing_can_steer_a_terminal():
    assert printable("nœud\x1b[31m\n\u202e") == "nœud\\x1b[31m\\n\\u202e"


def test_counts_and_durations():
    assert [counted(1, "switch"), counted(1024, "switch"), counted(0, "host")] == [
        "1 switch",
        "1,024 switches",
        "0 hosts",
    ]
    assert [duration(999), duration(1500), duration(2e9)] == ["999 ns", "1.5 us", "2 s"]
