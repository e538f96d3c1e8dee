"""The worst order that a search finds on ten shuffled fabrics, against that of three times as many plain seeds."""

import argparse
import time
from typing import Any

import emu
from emu.study.order import OrderRow

_LASH: dict[str, Any] = {"engine": "lash", "mesh": "off"}
_CASES: list[tuple[str, dict[str, Any]]] = [
    ("torus:6x5", _LASH),
    ("torus:5x6", _LASH),
    ("torus:6x6", _LASH),
    ("torus:6x5", _LASH | {"refit": False}),
    ("torus:5x5", _LASH | {"refit": False}),
    ("torus:6x4", _LASH | {"refit": False}),
    ("torus:5x4,cut=2", _LASH | {"refit": False}),
    ("mesh:4x4", {"engine": "minhop"}),
    ("torus:4x4", {"engine": "minhop"}),
    ("mesh:5x3,cut=2", {"engine": "minhop"}),
]


def _figures(row: OrderRow) -> str:
    return f"{row.lanes} lanes, load {row.max_channel_routes}" + ", unsound" * (not row.sound)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50, help="of each search, without those that shrink its find")
    runs = parser.parse_args().runs
    as_good = better = 0
    for number, (shape, options) in enumerate(_CASES, 1):
        spec = f"{shape},shuffle=all,seed={number}"
        started_s = time.process_time()
        plain = emu.study_order(spec, seeds=3 * runs, jobs=1, **options).overall
        seeds_s = time.process_time() - started_s
        found = emu.study_order(spec, seeds=runs, search="worst", jobs=1, **options).overall.worst
        search_s = time.process_time() - started_s - seeds_s
        as_good += found.badness() >= plain.worst.badness()
        better += found.badness() > plain.worst.badness()
        print(
            f"{spec} {options}: seeds from {_figures(plain.best)} to {_figures(plain.worst)} ({seeds_s:.0f} s of CPU);"
            f" search {_figures(found)} ({search_s:.0f} s)",
            flush=True,
        )
    print(f"The search is at least as good on {as_good} of {len(_CASES)} fabrics, and better on {better}.")


if __name__ == "__main__":
    main()
