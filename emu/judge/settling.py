"""Waiting until the managers have done what they are going to do."""

import trio

from emu.base.errors import StuckError
from emu.judge.invariants import causes_so_far
from emu.judge.judge import Judge
from emu.judge.managers import RunningManager
from emu.kernel.core import NS_PER_S
from emu.network.snapshot import working_fabric
from emu.wire.attributes import ManagerState

_MAX_ROUNDS = 200
_MOST_ROUNDS_OF_JOINS = 4
_LOOK_EVERY_S = 0.25
_CALM_NS = NS_PER_S
"""Longer than the resends of one request take."""
_ASK_AGAIN_NS = 5 * NS_PER_S
_PATIENCE_NS = 15 * NS_PER_S
"""Longer than the usual time between sweeps."""
_LONG_PATIENCE_NS = 120 * NS_PER_S
"""For a manager that keeps asking, and for a standby that has yet to miss its master."""
_LONGEST_NS = 1800 * NS_PER_S


async def settle(judge: Judge) -> None:
    """Returns at once if no manager is running."""
    await _until_managers_rest(judge)
    for _ in range(_MOST_ROUNDS_OF_JOINS):
        if judge.memberships is None or not judge.managers.running:
            return
        if not await judge.memberships.until_answered(working_fabric(judge.network).subnet(judge.manager_at)):
            return
        await _until_managers_rest(judge)


async def _until_managers_rest(judge: Judge) -> None:
    await _until_short_cuts_say_so(judge)
    if _must_be_watched(judge):
        await _until_devices_rest(judge)
        await _until_short_cuts_say_so(judge)
    if (main := judge.managers.main) is not None and main.short_cut is None and not main.was_stopped:
        judge.recovery_log.close(main)


def _must_be_watched(judge: Judge) -> bool:
    managers = judge.managers
    if any(manager.short_cut is None for manager in managers.running) or _awaits_a_manager(judge):
        return True
    return not managers.running and any(is_running() for is_running in managers.may_arrive)


def _awaits_a_manager(judge: Judge) -> bool:
    return any(is_running() for is_running in judge.managers.will_arrive.values())


async def _until_short_cuts_say_so(judge: Judge) -> None:
    for _ in range(_MAX_ROUNDS * max(1, len(judge.managers.running))):
        done = [manager.short_cut.is_done for manager in judge.managers.running if manager.short_cut]
        if not done or (all(done) and not judge.network.training):
            return
        await judge.journal.next_event(
            lambda event: event.kind == "idle" or event.details.get("action") == "stop_manager",
            "the subnet to settle",
            patient=True,
        )
    raise StuckError(f"the fabric was still changing after {_MAX_ROUNDS} rounds of sweeps")


async def _until_devices_rest(judge: Judge) -> None:
    """Return once the devices have stopped changing, the managers have been heard, and everything works.

    If something does not, the managers get time for a periodic sweep or a takeover.
    """
    kernel = judge.network.kernel
    started_ns = changed_ns = active_ns = kernel.now_ns
    digest, smps_sent = b"", -1
    heard_ns: int | None = None
    works = False
    while _must_be_watched(judge):
        if digest != (digest := judge.digest_of_devices()) or judge.network.training:
            changed_ns, heard_ns = kernel.now_ns, None
        if smps_sent != (smps_sent := sum(each.smps_sent() for each in judge.managers.running if not each.short_cut)):
            active_ns = kernel.now_ns
        unchanged_ns, silent_ns = kernel.now_ns - changed_ns, kernel.now_ns - active_ns
        is_calm = unchanged_ns >= (1 if silent_ns and len(judge.managers.running) < 2 else _CALM_NS)
        if is_calm and (heard_ns is None or kernel.now_ns - heard_ns >= _ASK_AGAIN_NS):
            await judge.hear()
            heard_ns = kernel.now_ns
            works = _works(judge)
            if digest != judge.digest_of_devices():
                continue
        if is_calm:
            takeover_due = any(all(each.state == "standby" for each in subnet) for subnet in judge.managers.by_subnet())
            patience_ns = _LONG_PATIENCE_NS if silent_ns < _CALM_NS or takeover_due else _PATIENCE_NS
            if (works and not _awaits_a_manager(judge)) or unchanged_ns >= patience_ns:
                return
        if kernel.now_ns - started_ns > _LONGEST_NS:
            await judge.hear()  # two masters may be undoing each other's work
            restless = f"the devices were still changing after {_LONGEST_NS // NS_PER_S} s"
            raise StuckError("\n".join([restless, *causes_so_far(judge)]))
        with trio.move_on_after(_LOOK_EVERY_S):
            await judge.journal.next_event(lambda event: event.kind == "manager_released", "the subnet to settle")
        await kernel.gate()


def _works(judge: Judge) -> bool:
    """A credit loop does not count, as it is the engine's doing and no later sweep would mend it."""
    for subnet in judge.managers.by_subnet():
        master = judge.managers.foremost(subnet)
        judged = judge.judge(master, insist=False)
        is_up = not (judged.truth.inactive or judged.verdict.failures or judged.verdict.service_problems)
        if not is_up or judge.wrong_sm_lid(judged.truth.fabric, master.at) or _is_electing(subnet, master):
            return False
    return bool(judge.managers.running)


def _is_electing(subnet: list[RunningManager], master: RunningManager) -> bool:
    """Whether the master is in doubt, or is about to hand over."""
    rivals = [info for manager in subnet if manager is not master and (info := manager.sm_info) is not None]
    if (own := master.sm_info) is None or not rivals:
        return False
    is_undecided = any(info.state in (ManagerState.MASTER, ManagerState.DISCOVERING) for info in rivals)
    is_outranked = any(info.state == ManagerState.STANDBY and info.outranks(own) for info in rivals)
    return is_undecided or is_outranked or not master.is_master
