"""A HAN rules file changes how an allreduce runs and how long it takes, and the allreduce survives a cut cable.

By default han reduces up a binomial tree of hosts and broadcasts back down. These rules ask for its simple algorithm,
which runs a whole allreduce between the hosts, and so needs half as many rounds.
"""

import numpy as np
import trio

import emu

RULES = """
1                      # collectives
allreduce 2            # levels
global_communicator 1  # configurations
  1 2                  # from 1 rank: message sizes
    0 tuned
    4096 han @simple
intra_node 1
  1 1
    0 sm
"""


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run(emu.fat_tree(radix=16, levels=2), engine="ftree") as net:
        plain = await emu.Communicator.open(net, [f"host-{number}" for number in range(64)], ranks_per_host=4)
        ruled = plain.using(rules=emu.parse_rules(RULES))

        before, after = await plain.measure("allreduce", 8192), await ruled.measure("allreduce", 8192)
        for name, run in (("defaults", before), ("rules", after)):
            steps = ", ".join(f"{choice.component} {choice.collective}" for choice in run.choices[1:])
            print(f"{name}: {run.time_ns:,} ns for {steps}")
        assert before.correct and after.correct
        assert (before.components["intra_node"], after.components["intra_node"]) == ("tuned", "sm")
        assert before.time_ns and after.time_ns and after.time_ns < before.time_ns

        async def cut_midway(time_ns: int) -> None:
            await trio.sleep(time_ns / 2e9)
            await net.cut(net.path("host-0", "host-32").cables[1])  # the last round needs it

        data = np.arange(plain.size * 1024, dtype=np.int64).reshape(plain.size, 1024)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(cut_midway, after.time_ns)
            result = await ruled.allreduce(data)
        print(f"rules, with a cable cut midway: {result.time_ns:,} ns")
        assert result.time_ns > after.time_ns
        total = data.sum(axis=0)
        assert all(value is not None and np.array_equal(value, total) for value in result.values)

        await net.settle()
        net.check().assert_sound()
