"""Cycles in a directed graph that is given as two arrays, the tails and the heads of its edges."""

import numpy as np

from emu.verify.wiring import Indices

# Trimming takes a pass over all the edges, so it pays only while a pass removes a good share of them.
_LEAST_TRIMMED_SHARE = 16


def trimmed(tails: Indices, heads: Indices) -> tuple[Indices, Indices]:
    """The graph without some of the edges that are on no cycle."""
    size = int(max(tails.max(initial=0), heads.max(initial=0))) + 1
    while count := len(tails):
        entered, left = np.zeros(size, bool), np.zeros(size, bool)
        entered[heads] = left[tails] = True
        keep = entered.take(tails) & left.take(heads)
        tails, heads = tails[keep], heads[keep]
        if (count - len(tails)) * _LEAST_TRIMMED_SHARE < count:
            break
    return tails, heads


def depths_of(tails: Indices, heads: Indices, vertex_count: int) -> Indices | None:
    """A number for each vertex that rises along every edge, or None if the graph has a cycle.

    It is the longest path to the vertex less the longest from it, which leaves the most room for further edges.
    """
    longest = np.zeros((2, vertex_count), np.intp)
    for lengths, (starts, ends) in zip(longest, ((tails, heads), (heads, tails)), strict=True):
        while len(starts):
            entered = np.zeros(vertex_count, bool)
            entered[ends] = True
            lengths += entered
            if len(left := np.flatnonzero(entered.take(starts))) == len(starts):
                return None
            starts, ends = starts.take(left), ends.take(left)
    depths: Indices = longest[0] - longest[1]
    return depths


def find_cycle(tails: Indices, heads: Indices) -> list[int] | None:
    """The vertices of a short cycle, in order from the lowest, or None if the graph has no cycle."""
    tails, heads = trimmed(tails, heads)
    if not len(tails):
        return None
    order = np.argsort(tails, kind="stable")
    vertices, starts = np.unique(tails[order], return_index=True)
    flat, bounds = heads[order].tolist(), [*starts.tolist(), len(order)]
    successors = {vertex: flat[bounds[at] : bounds[at + 1]] for at, vertex in enumerate(vertices.tolist())}
    start = _vertex_on_a_cycle(successors)
    if start is None:
        return None
    cycle = _shortest_cycle(successors, start)
    lowest = cycle.index(min(cycle))
    return cycle[lowest:] + cycle[:lowest]


def _vertex_on_a_cycle(successors: dict[int, list[int]]) -> int | None:
    on_path: dict[int, bool] = {}
    for root in successors:
        if root in on_path:
            continue
        on_path[root] = True
        stack = [(root, iter(successors[root]))]
        while stack:
            for vertex in stack[-1][1]:
                if on_path.get(vertex):
                    return vertex
                if vertex not in on_path and vertex in successors:
                    on_path[vertex] = True
                    stack.append((vertex, iter(successors[vertex])))
                    break
            else:
                on_path[stack.pop()[0]] = False
    return None


def _shortest_cycle(successors: dict[int, list[int]], start: int) -> list[int]:
    parent: dict[int, int] = {}
    queue = [start]
    for vertex in queue:
        for successor in successors.get(vertex, ()):
            if successor not in parent:
                parent[successor] = vertex
                queue.append(successor)
        if start in parent:
            break
    cycle = [parent[start]]
    while cycle[-1] != start:
        cycle.append(parent[cycle[-1]])
    return cycle[::-1]
