"""The `Server`: it serves a running subnet to real programs on the wall clock, and starts and stops such programs."""

import contextlib
import itertools
import os
import shutil
import subprocess
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import trio

from emu.base.errors import UnsoundError, UsageError
from emu.base.files import PathLike
from emu.fabric.model import EndRef
from emu.formats.settings.opensm_conf import is_opensm
from emu.programs.launch import IBSIM_RUN, words_of
from emu.scenario import lowlevel
from emu.scenario.config.setup import manager_port, to_ns
from emu.scenario.subnet import Subnet
from emu.serve.commands import fabric_commands
from emu.serve.console import Console
from emu.serve.gateway import Counts, Gateway, ResendPolicy
from emu.serve.judgement import Judgement, judge

_GRACE_S = 3.0  # between SIGTERM and SIGKILL
_QUIET_NS = 100_000_000  # `until_up` takes a manager to be done after this long without a Set
_LOOK_AGAIN_S = 0.05  # how often `until_up` looks
_NAME_SERIALS = itertools.count()


class Server:
    """Runs real programs against a fabric. It is made by `serving`."""

    def __init__(self, net: Subnet, gateway: Gateway, console: Console, folder: str) -> None:
        self._net = net
        self.gateway = gateway
        self.console = console
        self.name = gateway.name
        """The value of IBSIM_SOCKNAME."""
        self.folder = Path(folder)
        """Where `run` and `start` run programs. It is removed when the server stops."""
        # OpenSM's cache is moved, since the LIDs that it remembers from another fabric would change its results.
        self.environment = {"OSM_CACHE_DIR": folder, "OSM_TMP_DIR": folder, **os.environ, "IBSIM_SOCKNAME": self.name}
        self.environment.pop("IBSIM_SERVER_NAME", None)  # with it, libumad2sim would connect to a remote server

    async def run(self, *command: PathLike | int, at: EndRef | None = None) -> "subprocess.CompletedProcess[str]":
        """Run a program to its end, attached at a node or a port, and return its status and what it printed."""
        with (
            tempfile.TemporaryFile("w+", errors="replace") as out,
            tempfile.TemporaryFile("w+", errors="replace") as err,
        ):
            async with self._started(command, at, stdout=out, stderr=err) as process:
                status = await process.wait()
            out.seek(0)
            err.seek(0)
            return subprocess.CompletedProcess(process.args, status, out.read(), err.read())

    def start(
        self, *command: PathLike | int, at: EndRef | None = None
    ) -> contextlib.AbstractAsyncContextManager[trio.Process]:
        """`async with server.start("opensm") as process:` keeps a program running until the block ends."""
        return self._started(command, at, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    async def command(self, line: str) -> str:
        """Carry out one line as the console would, and return what it would print. A bad line is an error."""
        lines: list[str] = []
        await self.console.execute(line, lines.append)
        return "\n".join(lines)

    async def check(self) -> Judgement:
        """Judge what the switches hold now."""
        await lowlevel.checkpoint(self._net)
        return await judge(self._net, self.gateway)

    async def until_up(self, timeout_s: float = 60.0) -> None:
        """Wait until every port is Active, every host reaches every other, and programs have stopped setting things."""
        kernel = lowlevel.kernel_of(self._net)
        deadline_ns = kernel.now_ns + to_ns(timeout_s, "timeout_s")
        while True:
            await trio.sleep(_LOOK_AGAIN_S)
            await lowlevel.checkpoint(self._net)
            late = kernel.now_ns >= deadline_ns
            if late or kernel.now_ns - self.gateway.last_set_ns >= _QUIET_NS:
                judgement = await judge(self._net, self.gateway, ask_managers=False)
                if judgement.up:
                    return
                if late:
                    raise UnsoundError("\n".join([f"the subnet is not up after {timeout_s:g} s:", *judgement.problems]))

    def statistics(self) -> Counts:
        return attrs.evolve(self.gateway.counts)

    @contextlib.asynccontextmanager
    async def _started(
        self, command: tuple[PathLike | int, ...], at: EndRef | None, **streams: object
    ) -> AsyncIterator[trio.Process]:
        environment = dict(self.environment)
        if at is not None:
            environment["SIM_HOST"] = "{:#x}:{}".format(*self._net.fabric.end(at))
        words = command_line(command, environment)
        async with started(words, env=environment, cwd=self.folder, stdin=subprocess.DEVNULL, **streams) as child:
            lowlevel.expect_manager(self._net, child, surely=any(map(is_opensm, words[:2])))
            yield child
        self.gateway.reap_dead_clients()  # so that the next `settle` knows if a manager has gone


@contextlib.asynccontextmanager
async def serving(
    net: Subnet,
    name: str | None = None,
    *,
    at: EndRef | None = None,
    retries: int | None = None,
    timeout_s: float = 0.2,
    full_timeouts: bool = False,
) -> AsyncIterator[Server]:
    """Let OpenSM and its tools attach to a running fabric, inside an `async with` block.

    Inside the block, programs that preload libumad2sim can attach, and virtual time keeps to the wall clock.

    `name` is IBSIM_SOCKNAME; by default a new one. Programs that name no node attach `at`; by default the first node.
    `retries` is the resends of each request; by default, as many as its program is known to ask the kernel for.
    """
    policy = ResendPolicy(retries, to_ns(timeout_s, "timeout_s"), full_timeouts)
    if not isinstance(net, Subnet):
        raise UsageError(
            f"net must be the Subnet that `async with emulator.run(...)` gives, not a {type(net).__name__}"
        )
    await lowlevel.checkpoint(net)
    if (retries or 0) < 0 or not policy.timeout_ns:
        raise UsageError("retries is a count from 0, and timeout_s a time above 0")
    if lowlevel.network_of(net).transit.on_lost is not None:
        raise UsageError("this subnet is being served already")
    default_port = manager_port(net.fabric, next(iter(net.fabric.nodes)) if at is None else at)
    name = f"emu{os.getpid()}-{next(_NAME_SERIALS)}" if name is None else name
    async with contextlib.AsyncExitStack() as cleanup:
        gateway = cleanup.enter_context(contextlib.closing(Gateway(net, name, default_port, policy)))
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="emu-serve-", ignore_cleanup_errors=True))
        cleanup.enter_context(lowlevel.kernel_of(net).paced())
        nursery = await cleanup.enter_async_context(lowlevel.kernel_of(net).running())
        nursery.start_soon(gateway.run, name="gateway")
        console = Console(net, gateway, fabric_commands(net, gateway, cleanup))
        yield Server(net, gateway, console, folder)


def command_line(command: Sequence[PathLike | int], environment: Mapping[str, str]) -> list[str]:
    """The words of a command, with ibsim-run in front unless libumad2sim would be preloaded anyway."""
    words = words_of(command)
    if shutil.which(words[0]) is None:
        raise UsageError(f"cannot run {words[0]}: there is no such program")
    if Path(words[0]).name == IBSIM_RUN or "libumad2sim" in environment.get("LD_PRELOAD", ""):
        return words
    if shutil.which(IBSIM_RUN) is None:
        raise UsageError(f"cannot run {words[0]}: {IBSIM_RUN} is not installed (on Debian it is in ibsim-utils)")
    return [IBSIM_RUN, *words]


@contextlib.asynccontextmanager
async def started(words: Sequence[str], **keywords: Any) -> AsyncIterator[trio.Process]:
    """Run a program during a block. At the end of the block it gets SIGTERM, and SIGKILL if it lingers."""
    process = await trio.lowlevel.open_process(words, **keywords)
    try:
        yield process
    finally:
        try:
            process.terminate()
            with trio.move_on_after(_GRACE_S, shield=True):
                await process.wait()
        finally:
            process.kill()
            with trio.CancelScope(shield=True):
                await process.wait()
            # libumad2sim keeps its imitation of sysfs in this folder, and removes it only on a clean exit.
            shutil.rmtree(Path(keywords.get("cwd") or ".") / f"sys-{process.pid}", ignore_errors=True)
