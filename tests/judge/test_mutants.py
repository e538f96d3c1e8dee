"""Each one-line bug in the complete manager is caught by a run or a default hunt, which names its cause."""

import re
from pathlib import Path
from typing import NamedTuple

import pytest

import emu
from emu.judge import settling
from emu.study.hunt import search
from emu.study.hunt.draw import draw_plan

SOURCE = (Path(__file__).parents[2] / "scenarios" / "complete_manager.py").read_text()
CARELESS = """

def careless(write):
    async def call(attribute, record, *place):
        try:
            return await write(attribute, record, *place)
        except emu.RequestError:
            return record

    return call
"""
LINE = "mesh:2"
TRIANGLE = "torus:3"
RING = "torus:5"  # its routes need two lanes
SEEDS = 100

NODE = r"[\w-]+"
PORT = rf"{NODE}:\d+"
WRITTEN = rf"s  {PORT} set it to"
NEVER = rf"no Set of (it|anything) has reached {NODE}"
FAILED = rf"s  {PORT} tried to set it to .*, and the Set (was lost|was refused|got a busy reply)"
ENTRY = rf"the LFT entry of {NODE} for LID \d+ is"
ANY_FIELD = rf"({ENTRY}|the \w+ of {NODE}(:\d+)? is)"
STALE = (ANY_FIELD, rf"{WRITTEN}|{NEVER}|{FAILED}", "fault: ")
"""What a fault breaks depends on the seed. A manager that misses the fault leaves some field as it was."""
ASKED = rf"the manager at {PORT}, asked Get"
BY_GUID, BY_LID = (rf"{ASKED} PathRecord by {way} from {PORT} to {PORT} \(LID \d+\)," for way in ("GUID", "LID"))
TWO_MASTERS = rf"(?s)({ASKED} SMInfo, gives SMState master.*){{2}}"


class Mutant(NamedTuple):
    old: str
    new: str
    told: tuple[str, ...]
    """Each of these must be found in the explanation."""
    fabric: str = LINE
    likely: str = ""
    """The hunt's seeds whose faults match this are tried first, which only saves time."""


def ignoring(call, field, attribute):
    careless = call.replace("self.write", "careless(self.write)")
    return Mutant(call, careless, (field, FAILED), likely=f"^net.faults[^)]*'Set', attribute='{attribute}")


MUTANTS = {
    # Discovery
    "skips a switch's first port": Mutant(
        "if end.port and self.ports",
        "if end.port > node.is_switch and self.ports",
        (rf"LID of {PORT} is 0", "no Set of anything has reached host-"),
    ),
    "stops at a depth": Mutant(
        "if node.is_switch or came_from is None]", "if len(path) < 3]", (rf"LID of {PORT} is 0", NEVER)
    ),
    "follows only new links": Mutant(
        "state != PortState.DOWN]", "state == PortState.INIT]", STALE, likely="^(?!.*manager).*reboot"
    ),
    "forgets a node that was silent": Mutant(
        "self.doubt()  # a node that hangs", "pass  # a node that hangs", STALE, likely=r"^net.hang\S* net.resume\S*$"
    ),
    "counts a failed sweep as done": Mutant(
        "                self.doubt()\n            with",
        "                self.swept_s = self.due_s\n            with",
        STALE,
        likely="^net.faults.*'Set'",
    ),
    # Addressing
    "gives switches no LID": Mutant(
        "self.ports[end], lid=lid,",
        "self.ports[end], lid=lid * bool(end.port),",
        (rf"LID of {NODE}:0 is 0", f"{WRITTEN} 0"),
    ),
    "leaves any LID that it finds": Mutant(
        "self.ports[end], lid=lid,",
        "self.ports[end], lid=self.ports[end].lid or lid,",
        (ANY_FIELD, WRITTEN),
        likely="shared=[1-9]",
    ),
    "gives each port itself as SM LID": Mutant(
        "sm_lid=self.lids[self.port.guid]", "sm_lid=lid", (rf"MasterSMLID of {PORT} is", WRITTEN)
    ),
    "takes its own LID to be 1": Mutant(
        "sm_lid=self.lids[self.port.guid]",
        "sm_lid=1",
        (rf"MasterSMLID of {PORT} is 1", f"{WRITTEN} 1,"),
        likely="leave_lids",
    ),
    # Tables
    "sets LinearFDBTop one too low": Mutant(
        "linear_top=len(entries) - 1", "linear_top=len(entries) - 2", (rf"LinearFDBTop of {NODE} is 3", f"{WRITTEN} 3")
    ),
    "numbers blocks by their first LID": Mutant(
        "switch, start // BLOCK)", "switch, start)", (ENTRY, NEVER), likely="leave_lids\\((6[4-9]|1\\d\\d)"
    ),
    "leaves out a block of one entry": Mutant(
        "range(0, len(entries), BLOCK)",
        "range(0, len(entries) - 1, BLOCK)",
        (ENTRY, NEVER),
        likely="leave_lids\\((64|128)\\)|add_rack",
    ),
    "gives every switch the first table": Mutant(
        "tables.ports[tables.rows[switch.guid]]", "tables.ports[0]", (ENTRY, f"{WRITTEN} port")
    ),
    "routes only once": Mutant(
        "self.routing = emu.route(",
        "self.routing = self.routing or emu.route(",
        STALE,
        TRIANGLE,
        likely="^(?!.*manager).*(cut|swap)",
    ),
    "routes a ring by shortest paths": Mutant('"auto"', '"minhop"', (ENTRY, f"{WRITTEN} port", "with SL 0\n"), RING),
    # Port set-up
    "turns on one lane": Mutant(
        "operational_vls=lanes_code",
        "operational_vls=1",
        (rf"OperationalVLs of {PORT} is 1 lane", f"{WRITTEN} 1 lane"),
        RING,
    ),
    "sets an MTU of 256": Mutant(
        "neighbour_mtu=self.mtu", "neighbour_mtu=1", (rf"NeighborMTU of {PORT} is 256 bytes", f"{WRITTEN} 256 bytes")
    ),
    "only arms the ports": Mutant(
        ", (PortState.ARMED, PortState.ACTIVE))", ",)", (rf"PortState of {PORT} is Armed", f"{WRITTEN} Armed")
    ),
    "activates only end ports": Mutant(
        "if self.ports[end].state == before)",
        "if self.ports[end].state == before and self.ports[end].lid)",
        (rf"PortState of {PORT} is Init", NEVER),
    ),
    "maps every SL to lane 0": Mutant(
        "level % lanes", "level // lanes", (rf"SL-to-VL map of {PORT} .*is 0,0,", f"{WRITTEN} 0,0,"), RING
    ),
    "maps only the lanes of port 0": Mutant(
        "emu.sl_to_vl_modifier(), usual", "0, usual", (rf"SL-to-VL map of {PORT} .*is 0,0,", NEVER), RING
    ),
    # Traps and light sweeps
    "relies on traps alone": Mutant(
        "LOOK_EVERY_S = 5.0", "LOOK_EVERY_S = 5000.0", STALE, likely="^(?!.*manager).*'Trap'"
    ),
    "overlooks PortStateChange": Mutant(
        "0)])).port_state_change:", "0)])).enhanced_port0:", STALE, TRIANGLE, likely="^(?!.*manager).*'Trap'"
    ),
    "stops listening after a trap": Mutant(
        '"Trap":\n                    self.wake()',
        '"Trap":\n                    return self.wake()',
        (rf"{ASKED} (SMInfo,|PathRecord .*) gives no answer", "fault: "),
        likely="cut|flap",
    ),
    # Election
    "never yields": Mutant(
        "self.rivals = await self.poll_rivals()",
        "self.rivals = {}",
        (TWO_MASTERS,),
        likely="^(?!.*stop_manager).*start_manager",
    ),
    "stays master after a handover": Mutant(
        "HANDOVER)\n            self.info.state = ManagerState.STANDBY",
        "HANDOVER)\n            pass",
        (TWO_MASTERS, "set SMInfo to Handover"),
        likely="^(?!.*stop_manager).*priority=15",
    ),
    "never takes over": Mutant(
        "or await self.has_changed():",
        "or (self.info.state == ManagerState.MASTER and await self.has_changed()):",
        (rf"{ASKED} SMInfo, gives SMState standby", "fault: "),
        likely="^net.start_manager.*priority=0. net.stop_manager",
    ),
    "always answers as master": Mutant(
        "reply(incoming, self.info)",
        "reply(incoming, attrs.evolve(self.info, state=ManagerState.MASTER))",
        (TWO_MASTERS,),
        likely="^(?!.*stop_manager).*start_manager",
    ),
    "always answers as standby": Mutant(
        "reply(incoming, self.info)",
        "reply(incoming, attrs.evolve(self.info, state=ManagerState.STANDBY))",
        (rf"{ASKED} SMInfo, gives SMState standby",),
    ),
    # The path service
    "never answers a path query": Mutant(
        "await self.port.reply(incoming, self.path_for(incoming.record))", "pass", (f"{BY_GUID} gives no answer",)
    ),
    "always answers with LID 1": Mutant(
        "destination_lid=self.lids[destination]", "destination_lid=1", (f"{BY_GUID} gives SLID .*, DLID 1,",)
    ),
    "leaves the source's LID open": Mutant("source_lid=self.lids[source], ", "", (f"{BY_GUID} gives SLID 0,",)),
    "finds no port by its GUID": Mutant("query.destination_guid or ", "", (f"{BY_GUID} gives no path",)),
    "finds no port by its LID": Mutant("self.guids[self.lids[guid]] = guid", "pass", (f"{BY_LID} gives no path",)),
    "gives an MTU that is no code": Mutant(
        "destination, mtu=self.mtu", "destination, mtu=12", (f"{BY_GUID} .*MTU 524,288",)
    ),
    "gives SL 0 to queries by GUID": Mutant(
        "level(source, path.destination_lid)",
        "level(source, query.destination_lid)",
        (f"{BY_GUID} .*SL 0", f"{BY_LID} .*SL 1"),
        RING,
    ),
    "gives SL 0 to queries by LID": Mutant(
        "level(source, path", "level(query.source_guid, path", (f"{BY_GUID} .*SL 1", f"{BY_LID} .*SL 0"), RING
    ),
    # Failed Sets. One of SMInfo is no bug here, as the other manager takes over anyway.
    "ignores a failed Set of a port's address": ignoring(
        'self.write("PortInfo", info, end, end.port)\n        for node', rf"(LID|MasterSMLID) of {PORT} is", "PortInfo"
    ),
    "ignores a failed Set of a port's state": ignoring(
        'self.write("PortInfo", info, end, end.port)\n\n', rf"PortState of {PORT} is", "PortInfo"
    ),
    "ignores a failed Set of an LFT block": ignoring('self.write("Linear', ENTRY, "Linear"),
    "ignores a failed Set of SwitchInfo": ignoring('self.write("SwitchInfo", info', "LinearFDBTop of", "SwitchInfo"),
    "ignores a failed Set of a lane map": ignoring('self.write("SLtoVL', rf"SL-to-VL map of {PORT}", "SLtoVL"),
}


class HuntEndedError(Exception):
    pass


def first_failure(mutant, monkeypatch):
    """What `emu run` says, or else one find of a default hunt."""
    manager = manager_from(SOURCE.replace(mutant.old, mutant.new))
    if not (result := emu.run(mutant.fabric, manager=manager)).sound:
        return "\n".join([*result.verdict.problems, *result.verdict.causes])

    def rank(plan):
        calls = " ".join(str(call) for fault in plan.faults for call in (fault.begin, fault.end) if call)
        return not re.search(mutant.likely, calls), len(plan.faults)

    def until_the_first_find(ground, rules, seed):
        plans = sorted((draw_plan(rules, each) for each in range(SEEDS)), key=rank)
        raise HuntEndedError(next(filter(None, (ground.run(plan).failure for plan in plans)), ""))

    monkeypatch.setattr(settling, "_LONGEST_NS", 130 * 10**9)  # two masters may never come to rest
    monkeypatch.setattr(search, "_run_seed", until_the_first_find)
    with pytest.raises(HuntEndedError) as ended:
        emu.hunt(mutant.fabric, manager=manager, jobs=1)
    return str(ended.value)


def manager_from(source):
    names = {}
    exec(compile(source + CARELESS, "mutant.py", "exec"), names)
    return names["manage"]


@pytest.mark.parametrize("name", MUTANTS)
def test_a_bug_is_caught_and_its_cause_is_named(name, monkeypatch):
    mutant = MUTANTS[name]
    assert SOURCE.count(mutant.old) == 1
    failure = first_failure(mutant, monkeypatch)
    explanation = "".join(re.split(r"\n(?=Path|Cause)", failure, maxsplit=1)[1:])
    assert [pattern for pattern in mutant.told if not re.search(pattern, explanation)] == [], failure or "not caught"


def test_a_find_that_is_not_shrunk_has_its_cause_too():
    mutant = MUTANTS["always answers as standby"]
    result = emu.hunt(LINE, manager=manager_from(SOURCE.replace(*mutant[:2])), seeds=1, max_shrunk=0, jobs=1)
    assert re.search(f"Cause: {mutant.told[0]}", result.failures[0].reason)


@pytest.mark.parametrize(("fabric", "seeds"), [(LINE, 9), (RING, 2)])
def test_the_manager_itself_passes(fabric, seeds):
    manager = manager_from(SOURCE)
    assert emu.run(fabric, manager=manager).sound
    assert emu.hunt(fabric, manager=manager, seeds=seeds, max_shrunk=0, jobs=1).failures == []


def test_it_uses_only_public_names():
    imported = ", ".join(re.findall(r"from emu import (.*)", SOURCE)).split(", ")
    assert {*imported, *re.findall(r"\bemu\.(\w+)", SOURCE)} <= set(emu.__all__)
    assert not re.search(r"\._[a-z]", SOURCE)
