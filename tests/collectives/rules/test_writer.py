import re
import subprocess

import pytest
from hypothesis import given, strategies as st

from emu.base.errors import UsageError
from emu.collectives.names import COLLECTIVES, LEVELS, RELEASED_COMPONENTS
from emu.collectives.rules.file import format_rules, losses, parse_rules
from emu.collectives.rules.model import CollectiveBlock, Configuration, Entry, LevelBlock, Rules
from tests.collectives.rules.samples import dumped, valid_rules
from tests.peers import require

_DUMP_LINE = re.compile(
    r"dump_dynamic_rules \d+ collective \d+ \((\w+)\) topology level \d+ \((\w+)\) "
    r"configuration size (\d+) mess?age size (\d+) -> collective component \d+ \((\w+)\)"
)
_INIT_ONLY = "#include <mpi.h>\nint main(void) { MPI_Init(0, 0); return MPI_Finalize(); }\n"


@given(valid_rules(), st.sampled_from(["numeric", "4.1", "5.x"]))
def test_what_is_written_reads_back_the_same_told_or_detected(rules, dialect):
    text = format_rules(rules, dialect)
    assert parse_rules(text, dialect).rules == parse_rules(text).rules == rules


@given(valid_rules(most_bytes=2**64 - 1, algorithms=True))
def test_algorithms_survive_in_v5_and_their_loss_elsewhere_is_told(rules):
    assert parse_rules(format_rules(rules, "5.x"), "5.x").rules == rules
    assert dumped(parse_rules(format_rules(rules, "4.1"), "4.1").rules) == dumped(rules)
    assert (len(losses(rules, "4.1")), losses(rules, "5.x")) == (sum(bool(rule.algorithm) for rule in rules), [])


@pytest.mark.parametrize(
    ("text", "dialect", "cause"),
    [("1 7 1 0 1 1 1 0 5", "4.1", "no component shared"), ("1 bcast 1 2 1 1 2 0 han 4000000000 sm", "numeric", "hold")],
)
def test_what_a_dialect_cannot_hold_is_refused(text, dialect, cause):
    with pytest.raises(UsageError, match=cause):
        format_rules(parse_rules(text).rules, dialect)


def dumped_by_open_mpi(path):
    """Run one local process that only starts and stops, and read the rules from its dump."""
    require("mpicc", "mpirun")
    program = path.with_name("init_only")
    subprocess.run(["mpicc", "-x", "c", "-", "-o", program], input=_INIT_ONLY, text=True, check=True, timeout=120)
    settings = {
        "pml": "ob1",
        "btl": "self",
        "oob_tcp_if_include": "lo",
        "coll_han_priority": 100,
        "coll_han_use_dynamic_file_rules": 1,
        "coll_han_dynamic_rules_filename": path,
        "coll_han_dump_dynamic_rules": 1,
        "coll_base_verbose": 5,
    }
    options = [word for name, value in settings.items() for word in ("--mca", name, str(value))]
    command = ["mpirun", "--allow-run-as-root", "-np", "1", *options, program]
    log = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stderr
    return [(name, level, int(ranks), int(size), by) for name, level, ranks, size, by in _DUMP_LINE.findall(log)]


def test_open_mpi_dumps_the_same_rules_from_a_file_in_its_dialect(tmp_path):
    entries = [Entry(at**11, component) for at, component in enumerate(RELEASED_COMPONENTS)]
    entries += [Entry(8, "han", algorithm="default"), Entry(2**31 - 1, "sm", segments=(1024, 4096))]
    configurations = (Configuration(1, tuple(entries)), Configuration(64, ()), Configuration(10, (Entry(1, "basic"),)))
    levels = (LevelBlock(LEVELS[0], ()), *(LevelBlock(level, configurations) for level in LEVELS))
    rules = Rules(tuple(CollectiveBlock(name, levels) for name in COLLECTIVES))
    (tmp_path / "han.rules").write_text(format_rules(rules, "4.1"))
    assert dumped_by_open_mpi(tmp_path / "han.rules") == dumped(rules)
