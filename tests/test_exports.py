import emu

PROMISED = """
AccessError Cable CollectiveError CollectiveResult Communicator EmuError Emulator End Endpoint EndpointClosedError
Event Fabric FailureStudy HostModel InputError Judgement LimitError Message Node NodeKind Operation OrderStudy
OriginStudy OutputError Packet PeerRestartedError PeerUnreachableError Recovery Region Result Routing RoutingError
RoutingOptions RulesError RxdSettings Server ServiceLevels Speed StuckError Subnet Tables TooManyLanesError
TrafficResult TransferError TruncatedError UnsoundError UsageError Verdict WorkerError check compare diff fat_tree
from_networkx hunt irregular load_fabric load_tables mesh parse_rules read_rules route run run_collective save_plot
save_plots serving study_failures study_order study_origin to_networkx torus trace_path write_report
hosts_in machines
load_study
Port RequestError SwitchAgent
explain
GroupMember
Address ARInfo CrashError LaneMap ManagerControl ManagerState PortGroups PortState ProgramError SMInfo Write
sl_to_vl_modifier
"""


def test_the_public_names_are_those_that_were_promised():
    """A name here is kept for good: add one only on purpose, and never take one away."""
    assert sorted(emu.__all__) == sorted(PROMISED.split())


def test_each_name_loads_and_each_error_is_an_emu_error():
    for name in emu.__all__:
        value = getattr(emu, name)
        assert value.__name__ == name
        assert not name.endswith("Error") or issubclass(value, emu.EmuError)
