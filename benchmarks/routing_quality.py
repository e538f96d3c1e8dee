"""Route a corpus of fabrics with emu's default options, and print the figures beside OpenSM's, as Markdown.

The corpus folder holds the fabrics, and opensm.json with OpenSM's figures for each by engine.
"""

import argparse
import json
import os
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from emu.jobs.compare import Refused, compare

_GROUPS = ("tori", "trees", "real")
_UNEVEN = (
    "hosts-on-line-cards.net",
    "hosts-on-spare-line-card.net",
    "chassis-inner-spines.net",
    "dragonfly-big.net.gz",
)


class Row(NamedTuple):
    name: str
    ours: dict[str, Any]
    theirs: dict[str, Any]
    """OpenSM's figures by engine."""

    @property
    def best_bandwidth(self) -> float:
        return float(max(figures["permutation_bandwidth"] for figures in self.theirs.values()))


def measure(corpus: Path, name: str, recorded: dict[str, Any], samples: int) -> Row:
    engine = "lash" if name.startswith("tori/") else "ftree"
    [result] = compare(corpus / name, [engine], samples=samples).rows
    if isinstance(result, Refused):
        raise SystemExit(f"{name}: {result.error}")
    theirs = {key: figures for key, figures in recorded.items() if isinstance(figures, dict)}
    return Row(Path(name).name.split(".")[0], result.to_json(), theirs)


def print_markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for cells in (header, ["---", *["---:"] * (len(header) - 1)], *rows):
        print("| " + " | ".join(map(_cell, cells)) + " |")
    print()


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    return f"{value:,}" if isinstance(value, int) else "-" if value is None else str(value)


def _soundness(figures: dict[str, Any]) -> str:
    if figures["unreachable_pairs"]:
        return f"{figures['unreachable_pairs']:,} pairs lost"
    if figures.get("unreachable_switches"):
        return "switches lost"
    return "credit loop" if figures.get("credit_loop") else "sound"


def print_tori(rows: Sequence[Row]) -> None:
    """Against `opensm -R lash -Q --do_mesh_analysis`."""
    pairs = [(row.ours, row.theirs["lash+mesh"]) for row in rows]
    lanes = [[figures["lanes"] for figures in pair] for pair in pairs]
    bandwidths = [[figures["permutation_bandwidth"] for figures in pair] for pair in pairs]
    body: list[Sequence[object]] = [
        [row.name, *lanes[at], *bandwidths[at], row.ours["detours"], _soundness(row.ours)]
        for at, row in enumerate(rows)
    ]
    totals = (sum(side) if all(isinstance(n, int) for n in side) else None for side in zip(*lanes, strict=True))
    means = map(statistics.geometric_mean, zip(*bandwidths, strict=True))
    body.append(["**Total, or geometric mean**", *totals, *means, sum(row.ours["detours"] for row in rows), ""])
    print_markdown(["Torus", "Lanes", "OpenSM", "Bandwidth", "OpenSM", "Detours", "Result"], body)


def print_trees(rows: Sequence[Row]) -> None:
    """Against `opensm -R ftree` with root and compute-node files, and against the best bandwidth of any engine."""

    def figures(row: Row) -> list[Any]:
        sides = row.ours, row.theirs["ftree+roots"]
        loads, bandwidths = ([side[key] for side in sides] for key in ("max_channel_routes", "permutation_bandwidth"))
        return [*loads, *bandwidths, row.best_bandwidth]

    def means(title: str, chosen: Sequence[Row]) -> list[object]:
        values = [statistics.geometric_mean(column) for column in zip(*map(figures, chosen), strict=True)]
        return [f"**{title}**", *map(round, values[:2]), *values[2:], "", "", "", ""]

    body: list[Sequence[object]] = []
    for row in rows:
        sides = row.ours, row.theirs["ftree+roots"]
        body.append(
            [row.name, *figures(row), *(side.get("shift_congestion") for side in sides), *map(_soundness, sides)]
        )
    body.append(means("Geometric mean", rows))
    if damaged := [row for row in rows if row.name.endswith("-down")]:
        body.append(means("Of the damaged", damaged))
    header = ["Tree", "Busiest link", "OpenSM", "Bandwidth", "OpenSM", "OpenSM's best", "Shift", "OpenSM"]
    print_markdown([*header, "Result", "OpenSM"], body)


def print_uneven(folder: Path, samples: int) -> None:
    """`auto` against minhop, which is OpenSM's default, and dfsssp."""
    body = []
    for name in _UNEVEN:
        rows = [row.to_json() for row in compare(folder / name, ["auto", "minhop", "dfsssp"], samples=samples).rows]
        figures = [row[key] for key in ("max_channel_routes", "permutation_bandwidth") for row in rows]
        body.append([name.split(".")[0], rows[0]["engine"], *figures])
    print_markdown(["Fabric", "Choice", "Busiest link", "minhop", "dfsssp", "Bandwidth", "minhop", "dfsssp"], body)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", default=os.environ.get("EMU_CORPUS"), help="default: $EMU_CORPUS")
    parser.add_argument(
        "--only", choices=(*_GROUPS, "reported"), action="append", help="one folder of the corpus; may be repeated"
    )
    parser.add_argument("--match", default="", help="only the fabrics whose name holds this")
    parser.add_argument("--samples", type=int, default=1000, help="permutations for the bandwidth (default: 1000)")
    arguments = parser.parse_args()
    if not arguments.corpus or not (index := Path(arguments.corpus) / "opensm.json").is_file():
        parser.error("name a corpus folder that holds opensm.json, or set EMU_CORPUS")
    recorded = json.loads(index.read_text())
    for group in arguments.only or _GROUPS:
        names = [name for name in recorded if name.startswith(f"{group}/") and arguments.match in name]
        if rows := [measure(index.parent, name, recorded[name], arguments.samples) for name in names]:
            (print_tori if group == "tori" else print_trees)(rows)
    if "reported" in (arguments.only or ["reported"]) and not arguments.match:
        print_uneven(index.parent / "reported", arguments.samples)


if __name__ == "__main__":
    main()
