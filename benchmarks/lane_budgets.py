"""Route a corpus of fabrics with `auto` on 1, 2, 4 and 8 lanes, and print the bandwidths beside OpenSM's, as Markdown.

The corpus folder holds the fabrics, and opensm-lanes.json and opensm.json with OpenSM's figures for each by engine.
"""

import argparse
import json
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import emu
from emu.verify.permutations import permutation_bandwidth

_BUDGETS = (1, 2, 4, 8)


def best_within(recorded: Iterable[Any], lanes: int) -> float | None:
    """The most bandwidth of the OpenSM engines that are sound on that many lanes."""
    routed = (figures for figures in recorded if isinstance(figures, dict) and "permutation_bandwidth" in figures)
    sound = (figures for figures in routed if not figures["unreachable_pairs"] and not figures.get("credit_loop"))
    needs = ((figures.get("lanes_needed", figures["lanes"]), figures["permutation_bandwidth"]) for figures in sound)
    return max((bandwidth for need, bandwidth in needs if isinstance(need, int) and need <= lanes), default=None)


def measure(fabric: emu.Fabric, lanes: int, samples: int) -> tuple[str, float, float]:
    """The engine that `auto` chose, its bandwidth, and the CPU seconds that routing took."""
    start_s = time.process_time()
    routing = emu.route(fabric, "auto", emu.RoutingOptions(max_lanes=lanes))
    spent_s = time.process_time() - start_s
    verdict = emu.check(routing.fabric, routing.tables)
    verdict.assert_sound()
    if verdict.lanes > lanes:
        raise SystemExit(f"{routing.engine} took {verdict.lanes} lanes of {lanes}")
    return routing.engine, permutation_bandwidth(routing.fabric, routing.tables, samples=samples), spent_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", default=os.environ.get("EMU_CORPUS"), help="default: $EMU_CORPUS")
    parser.add_argument("--match", default="", help="only the fabrics whose name holds this")
    parser.add_argument("--samples", type=int, default=1000, help="permutations for the bandwidth (default: 1000)")
    arguments = parser.parse_args()
    corpus = Path(arguments.corpus or "")
    indexes = [corpus / "opensm-lanes.json", corpus / "opensm.json"]
    if not arguments.corpus or not all(index.is_file() for index in indexes):
        parser.error("name a corpus folder that holds opensm-lanes.json and opensm.json, or set EMU_CORPUS")
    by_lanes, others = (json.loads(index.read_text()) for index in indexes)
    print("| Fabric | " + " | ".join(f"{lanes} lane{'s' * (lanes > 1)}" for lanes in _BUDGETS) + " | Most CPU s |")
    print("|---" * (len(_BUDGETS) + 2) + "|")
    for name in (name for name in by_lanes if arguments.match in name):
        fabric, cells, most_s = emu.load_fabric(corpus / name), [Path(name).name.split(".")[0]], 0.0
        for lanes in _BUDGETS:
            engine, bandwidth, spent_s = measure(fabric, lanes, arguments.samples)
            theirs = best_within([*by_lanes[name].values(), *others.get(name, {}).values()], lanes)
            cells.append(f"{engine} {bandwidth:.3f} / {'-' if theirs is None else f'{theirs:.3f}'}")
            most_s = max(most_s, spent_s)
        print("| " + " | ".join(cells) + f" | {most_s:.1f} |", flush=True)


if __name__ == "__main__":
    main()
