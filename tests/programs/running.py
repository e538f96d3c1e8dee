"""Programs on a fabric that has no manager of emu's."""

import contextlib
import itertools
import subprocess
from pathlib import Path

import trio

import emu
from emu.programs.driver import Program
from emu.scenario.lowlevel import checkpoint, network_of
from tests import peers

TREE = "fattree:radix=4,levels=2"


def compile_acts(folder, *flags):
    """The program of `acts.c`. OpenSM's package brings the libibumad that it is linked with."""
    peers.require("cc", "opensm")
    source = Path(__file__).with_name("acts.c")
    subprocess.run(["cc", "-g", *flags, "-o", folder / "acts", source, "-pthread", "-l:libibumad.so.3"], check=True)
    return folder / "acts"


class Bench:
    def __init__(self, net, cleanup):
        self.net = net
        self.network = network_of(net)
        self._cleanup = cleanup
        self._serials = itertools.count()

    def start(self, *command, at="host-0", **options):
        name = str(next(self._serials))
        program = Program(self.network, self.net.fabric.end(at), command, name_for_seed=name, **options)
        return self._cleanup.enter_context(contextlib.closing(program))

    async def run(self, *command, **options):
        program = self.start(*command, **options)
        await self.until(lambda: program.ending)
        return program

    async def output(self, *command, **options):
        program = await self.run(*command, **options)
        assert program.ending.status == 0, (program.ending, program.stdout, program.stderr)
        return program.stdout

    async def opensm(self, *flags, says="SUBNET UP", **options):
        program = self.start("opensm", *flags, **options)
        await self.until(lambda: says in program.log or program.ending)
        assert program.ending is None, (program.ending, program.stdout)
        return program

    async def until(self, condition, within_s=300):
        with trio.fail_after(within_s):
            for step in itertools.count():
                await checkpoint(self.net)
                if condition():
                    return
                await trio.sleep(min(0.001 * 2**step, 1))


@contextlib.asynccontextmanager
async def bench_of(emulator, fabric=TREE, manager=False, **options):
    peers.require("cc")
    async with emulator.run(fabric, manager=manager, **options) as net:
        with contextlib.ExitStack() as cleanup:
            yield Bench(net, cleanup)


def with_seed(seed, story, **options):
    """What `await story(bench)` returns, in an emulation of its own."""

    async def main(emulator):
        async with bench_of(emulator, **options) as bench:
            return await story(bench)

    return emu.Emulator(seed).execute(main)
