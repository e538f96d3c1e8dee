"""Settling: waiting until the managers have done all that they are going to do.

A manager with a `ShortCut` says when it is done. Any other has to be watched from outside, in these steps.

1. Four times a second, take a digest of all that the devices hold, and count the SMPs that the managers have sent.
2. The subnet is *calm* once the digest has stayed the same for a second. A quarter of a second is enough if there is
   only one manager, and it has sent nothing in that time.
3. In a calm, ask the managers for SMInfo and for paths, and again every 5 s. If each subnet has one master that all
   ports know, every port is Active, and the routes and the SA work, it has settled.
4. If something does not work, a periodic sweep may yet mend it. So wait until nothing has changed for 15 s, or for 120
   s while a manager keeps sending or a standby has yet to notice that its master is gone. Then give up, and let the
   verdict tell.

Devices that are still changing after half an hour are an error. Once the managers rest, the hosts get time for the
multicast joins and leaves that they have yet to send. Those make more work for the managers, so the two waits
alternate.
"""

import trio

from emu.base.errors import StuckError
from emu.judge.judge import Judge
from emu.judge.managers import RunningManager
from emu.kernel import NS_PER_S
from emu.network.snapshot import working_fabric
from emu.wire.attributes import ManagerState

_MOST_ROUNDS_OF_SWEEPS = 200  # how often each manager may go idle, only to find more to do
_MOST_ROUNDS_OF_JOINS = 4
_LOOK_EVERY_S = 0.25
_CALM_NS = NS_PER_S  # longer than the resends of one request take
_ASK_AGAIN_NS = 5 * NS_PER_S
_PATIENCE_NS = 15 * NS_PER_S  # longer than the usual time between sweeps
_LONG_PATIENCE_NS = 120 * NS_PER_S
_LONGEST_NS = 1800 * NS_PER_S


async def settle(judge: Judge) -> None:
    """Return at once if no manager is running, or is expected."""
    await _until_managers_rest(judge)
    for _ in range(_MOST_ROUNDS_OF_JOINS):
        if judge.memberships is None or not judge.managers.running:
            return
        if not await judge.memberships.until_answered(working_fabric(judge.network).subnet(judge.manager_at)):
            return
        await _until_managers_rest(judge)


async def _until_managers_rest(judge: Judge) -> None:
    await _until_short_cuts_are_done(judge)
    if _must_watch(judge):
        await _watch(judge)
        await _until_short_cuts_are_done(judge)
    if (main := judge.managers.main) is not None and main.short_cut is None and not main.was_stopped:
        judge.recovery_log.close(main)


async def _until_short_cuts_are_done(judge: Judge) -> None:
    for _ in range(_MOST_ROUNDS_OF_SWEEPS * max(1, len(judge.managers.running))):
        done = [manager.short_cut.is_done for manager in judge.managers.running if manager.short_cut]
        if not done or (all(done) and not judge.network.training):
            return
        await judge.journal.next_event(
            lambda event: event.kind == "idle" or event.details.get("action") == "stop_manager",
            "the subnet to settle",
            patient=True,
        )
    raise StuckError(f"the fabric was still changing after {_MOST_ROUNDS_OF_SWEEPS} rounds of sweeps")


def _must_watch(judge: Judge) -> bool:
    managers = judge.managers
    if any(manager.short_cut is None for manager in managers.running) or _expects_a_manager(judge):
        return True
    return not managers.running and any(is_running() for is_running in managers.may_arrive)


def _expects_a_manager(judge: Judge) -> bool:
    return any(is_running() for is_running in judge.managers.will_arrive.values())


async def _watch(judge: Judge) -> None:
    kernel = judge.network.kernel
    managers = judge.managers
    started_ns = changed_ns = sent_ns = kernel.now_ns
    asked_ns: int | None = None
    last_digest = b""
    last_smps = -1
    works = False
    while _must_watch(judge):
        digest = judge.digest_of_devices()
        if digest != last_digest or judge.network.training:
            last_digest = digest
            changed_ns = kernel.now_ns
            asked_ns = None
        smps = sum(manager.smps_sent() for manager in managers.running if not manager.short_cut)
        if smps != last_smps:
            last_smps = smps
            sent_ns = kernel.now_ns
        unchanged_ns = kernel.now_ns - changed_ns
        silent_ns = kernel.now_ns - sent_ns
        if unchanged_ns >= _CALM_NS or (unchanged_ns and silent_ns and len(managers.running) < 2):
            if asked_ns is None or kernel.now_ns - asked_ns >= _ASK_AGAIN_NS:
                await judge.ask_managers()
                asked_ns = kernel.now_ns
                works = _subnets_work(judge)
                if digest != judge.digest_of_devices():
                    continue
            is_takeover_due = any(all(each.state == "standby" for each in subnet) for subnet in managers.by_subnet())
            patience_ns = _LONG_PATIENCE_NS if silent_ns < _CALM_NS or is_takeover_due else _PATIENCE_NS
            if (works and not _expects_a_manager(judge)) or unchanged_ns >= patience_ns:
                return
        if kernel.now_ns - started_ns > _LONGEST_NS:
            from emu.judge.invariants import causes_so_far  # noqa: PLC0415 - importing it takes 8 ms

            await judge.ask_managers()  # two masters may be undoing each other's work
            restless = f"the devices were still changing after {_LONGEST_NS // NS_PER_S} s"
            raise StuckError("\n".join([restless, *causes_so_far(judge)]))
        with trio.move_on_after(_LOOK_EVERY_S):
            await judge.journal.next_event(lambda event: event.kind == "manager_released", "the subnet to settle")
        await kernel.gate()


def _subnets_work(judge: Judge) -> bool:
    """Whether each subnet is up under one master. Credit loops are ignored, as no later sweep would mend them."""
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
