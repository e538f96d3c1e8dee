"""Mesh embedding: the search for a cell in a grid for each switch, such that every cable joins two neighbouring cells.

1. **Find the axes.** Two neighbours of a switch that lie on different axes have a second neighbour in common, with
   which they form a square. Two that face each other along one axis do not. So the pairs of neighbours that are on no
   square give the axes, at a starting switch whose surroundings are whole. A *frame* is one way to pair that switch's
   neighbours into axes.
2. **Grow outwards.** Nearly every step is forced: the fourth corner of a square, or the last free cell next to a
   switch. An axis is endless until a cable can only be explained by closing it into a ring.
3. **Guess where damage leaves a choice,** and take the guess back when it leads nowhere.

The search is bounded by a count of steps, so it gives the same answer on every machine.
"""

import functools
import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

Cell: TypeAlias = tuple[int, ...]
Graph: TypeAlias = Sequence[Sequence[int]]
"""The neighbours of each switch."""
Axis: TypeAlias = tuple[int, ...]
"""The neighbours of the starting switch along one axis: one or two."""

OPEN = 0
"""The period of an axis that is not a ring."""
_MOST_FACING_PER_SQUARE = 3
"""A graph is no grid if its pairs of neighbours on no square outnumber those on a square by more than this factor.
In an intact 2D torus they are half as many."""
_STARTS = 12
"""The most switches that are tried as the start."""
_FRAMES_PER_START = 3
_TRIES_PER_CABLE = 12
_SPARE_TRIES = 300
"""An attempt gets this many tries (see `_Growth.tries`), plus _TRIES_PER_CABLE for each cable."""
_FULL_ATTEMPTS = 12
"""All attempts together get the tries of this many."""


class Grid(NamedTuple):
    cells: dict[int, Cell]
    periods: tuple[int, ...]
    """The length of the ring along each axis, or OPEN."""


class _Move(NamedTuple):
    switch: int
    cell: Cell
    periods: tuple[int, ...]


def embeddings(graph: Graph) -> Iterator[Grid]:
    """Yield ways to lay a connected graph out in a grid.

    Each attempt yields one grid, the most promising attempt first. Then those that succeeded are asked for another, and
    so on.
    """
    facing = _facing_pairs(graph)
    if facing is None:
        return
    starts = sorted(range(len(graph)), key=lambda switch: (-len(graph[switch]), len(facing[switch])))[:_STARTS]
    frames = [
        (start, axes)
        for start in starts
        if len(facing[start]) <= 2 * len(graph[start])
        for axes in itertools.islice(_frames(list(graph[start]), facing[start]), _FRAMES_PER_START)
        if 2 * len(axes) >= len(graph[starts[0]])
    ]
    # Try the frames with the fewest axes first. A needless axis often fits too, since a straight line of three switches
    # can also be laid round a corner.
    frames.sort(key=lambda frame: len(frame[1]))
    # Where the start has only one neighbour on an axis, either the axis is two switches long (period 2), or the
    # start lies at an edge or has lost a cable (OPEN). Both are tried.
    attempts = [
        functools.partial(_Growth, graph, start, axes, lone_period, may_close=True)
        for start, axes in frames
        for lone_period in ((2, OPEN) if 2 * len(axes) > len(graph[start]) else (OPEN,))
    ]
    # Closing a ring can make a wrong guess fit, and so hide an open mesh that fits better. Try without rings too.
    attempts += [functools.partial(_Growth, graph, start, axes, OPEN, may_close=False) for start, axes in frames]
    tries_per_attempt = _SPARE_TRIES + _TRIES_PER_CABLE * sum(map(len, graph)) // 2
    tries_left = _FULL_ATTEMPTS * tries_per_attempt
    growths: Iterable[_Growth] = (attempt() for attempt in attempts)
    while growths:
        fruitful = []
        for growth in growths:
            tries_before = growth.tries
            if grid := growth.next_grid(min(tries_per_attempt, tries_before + tries_left)):
                fruitful.append(growth)
                yield grid
            tries_left -= growth.tries - tries_before
            if tries_left <= 0:
                return
        growths = fruitful


def _facing_pairs(graph: Graph) -> list[list[tuple[int, int]]] | None:
    """For each switch, list the pairs of its neighbours that are on no square with it.

    It is None if the graph cannot be a grid: two switches share over two neighbours, or there are too few squares.
    """
    near = [frozenset(neighbours) for neighbours in graph]
    facing = []
    squares = 0
    for neighbours in graph:
        shared = {(a, b): len(near[a] & near[b]) for a, b in itertools.combinations(neighbours, 2)}
        if max(shared.values(), default=0) > 2:
            return None
        facing.append([pair for pair, count in shared.items() if count == 1])
        squares += len(shared) - len(facing[-1])
    is_chain = max(map(len, graph)) <= 2
    return facing if is_chain or _MOST_FACING_PER_SQUARE * squares >= sum(map(len, facing)) else None


def _frames(neighbours: list[int], facing: list[tuple[int, int]]) -> Iterator[list[Axis]]:
    """Give the ways to pair a switch's neighbours into axes."""
    if not neighbours:
        yield []
        return
    first, *others = neighbours
    choices: list[Axis] = [(first, other) for other in others if (first, other) in facing]
    for axis in [*choices, (first,)]:
        for axes in _frames([other for other in others if other not in axis], facing):
            yield [axis, *axes]


class _Growth:
    """A depth-first search from one start with given axes, which can be resumed for another grid."""

    def __init__(self, graph: Graph, start: int, axes: list[Axis], lone_period: int, *, may_close: bool) -> None:
        self._graph = graph
        self._may_close = may_close
        self.tries = 0
        """How often the moves of a switch were looked for, as a measure of work."""
        # If the two neighbours on an axis are cabled to each other, the axis is a ring of three.
        periods = tuple(lone_period if len(axis) == 1 else 3 if axis[1] in graph[axis[0]] else OPEN for axis in axes)
        centre = (0,) * len(axes)
        cells = {start: centre}
        for at, axis in enumerate(axes):
            cells |= {switch: _step(centre, at, sign, periods) for switch, sign in zip(axis, (1, -1), strict=False)}
        self._guesses = [(Grid(cells, periods), _Move(start, centre, periods))]
        """The stack of moves still to try, each with the grid to make it in."""

    def next_grid(self, most_tries: int) -> Grid | None:
        while self._guesses and self.tries < most_tries:
            saved, move = self._guesses.pop()
            self._restore(saved)
            self._make(move)
            moves = self._make_forced_moves()
            if moves is None:
                # Moves keep cables between neighbouring cells. So a bad placement comes from the frame or from a
                # disconnected graph, and no other guess would mend it.
                return self._settled() if self._is_whole() else None
            saved = Grid(dict(self._cells), self._periods)
            self._guesses += [(saved, move) for move in reversed(moves)]
        return None

    def _restore(self, grid: Grid) -> None:
        self._periods = grid.periods
        self._cells = {switch: _wrap(cell, grid.periods) for switch, cell in grid.cells.items()}
        self._taken = {cell: switch for switch, cell in self._cells.items()}
        self._around: dict[Cell, list[Cell]] = {}
        self._queue = deque(self._frontier())

    def _frontier(self) -> list[int]:
        """The switches without a cell that are next to one with a cell, those next to the latest first."""
        cells = self._cells
        graph = self._graph
        return list(dict.fromkeys(other for switch in reversed(cells) for other in graph[switch] if other not in cells))

    def _make_forced_moves(self) -> list[_Move] | None:
        """Place switches while there is no choice. Return the moves to guess among, or None if all are placed."""
        while True:
            placed = len(self._cells)
            choices = {}
            while self._queue:
                switch = self._queue.popleft()
                if switch not in self._cells:
                    moves = choices[switch] = self._moves(switch)
                    if not moves:
                        return []
                    if len(moves) == 1:
                        self._make(moves[0])
            frontier = self._frontier()
            if not frontier:
                return None
            if len(self._cells) == placed and all(switch in choices for switch in frontier):
                # A switch at the end of a single cable decides nothing, so it can wait.
                switch = min(frontier, key=lambda switch: (len(self._graph[switch]) == 1, len(choices[switch])))
                return self._likeliest_first(choices[switch])
            self._queue.extend(frontier)

    def _make(self, move: _Move) -> None:
        self._cells[move.switch] = move.cell
        self._taken[move.cell] = move.switch
        if move.periods != self._periods:
            self._restore(Grid(self._cells, move.periods))
        self._queue.extend(other for other in self._graph[move.switch] if other not in self._cells)

    def _moves(self, switch: int) -> list[_Move]:
        """The cells that a switch could take. Only if none fits does it close a ring."""
        self.tries += 1
        first, *others = [self._cells[other] for other in self._graph[switch] if other in self._cells]
        free = [cell for cell in self._next_to(first) if cell not in self._taken]
        fitting = [cell for cell in free if all(cell in self._next_to(other) for other in others)]
        if fitting or not self._may_close:
            return [_Move(switch, cell, self._periods) for cell in fitting]
        return [
            _Move(switch, cell, periods)
            for cell in free
            for periods in _closings(cell, others, self._periods)
            if len({_wrap(taken, periods) for taken in (cell, *self._taken)}) > len(self._taken)
        ]

    def _next_to(self, cell: Cell) -> list[Cell]:
        if cell not in self._around:
            self._around[cell] = cells_around(cell, self._periods)
        return self._around[cell]

    def _likeliest_first(self, moves: list[_Move]) -> list[_Move]:
        """Prefer the moves that keep the grid smallest, then those beside the fewest switches."""
        spans = [(min(along), max(along)) for along in zip(*self._taken, strict=True)]

        def volume(move: _Move) -> int:
            cells = 1
            for at, (low, high), period in zip(move.cell, spans, move.periods, strict=True):
                cells *= period or max(high, at) - min(low, at) + 1
            return cells

        return sorted(moves, key=lambda move: (volume(move), len(self._taken.keys() & self._next_to(move.cell))))

    def _settled(self) -> Grid:
        """The finished grid. Each switch with one or two neighbours is placed again, as it may fill a hole better."""
        if len(self._periods) > 1:
            for switch in [switch for switch in self._cells if len(self._graph[switch]) <= 2]:
                del self._taken[self._cells.pop(switch)]
                self._make(self._likeliest_first(self._moves(switch))[0])
        return Grid(self._cells, self._periods)

    def _is_whole(self) -> bool:
        cells = self._cells
        return len(cells) == len(self._graph) and all(
            cells[other] in self._next_to(cell) for switch, cell in cells.items() for other in self._graph[switch]
        )


def cells_around(cell: Cell, periods: Sequence[int]) -> list[Cell]:
    return list(dict.fromkeys(_step(cell, axis, sign, periods) for axis in range(len(cell)) for sign in (1, -1)))


def _step(cell: Cell, axis: int, sign: int, periods: Sequence[int]) -> Cell:
    at = (cell[axis] + sign) % periods[axis] if periods[axis] else cell[axis] + sign
    return (*cell[:axis], at, *cell[axis + 1 :])


def _wrap(cell: Cell, periods: Sequence[int]) -> Cell:
    return tuple([at % period if period else at for at, period in zip(cell, periods, strict=True)])


def _closings(cell: Cell, others: list[Cell], periods: tuple[int, ...]) -> list[tuple[int, ...]]:
    """The ways to close open axes into rings, as periods, that bring `cell` next to all the others."""
    if not others:
        return [periods]
    here = _wrap(cell, periods)
    found = []
    for target in cells_around(_wrap(others[0], periods), periods):
        distances = [abs(a - b) for a, b in zip(here, target, strict=True)]
        apart = [(distance, period) for distance, period in zip(distances, periods, strict=True) if distance]
        if not apart or (len(apart) == 1 and apart[0][0] > 2 and apart[0][1] == OPEN):
            closed = tuple(period or distance for period, distance in zip(periods, distances, strict=True))
            found += _closings(cell, others[1:], closed)
    return list(dict.fromkeys(found))
