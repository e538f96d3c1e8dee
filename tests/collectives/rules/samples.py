"""Rules files and strategies that several test modules use."""

from hypothesis import strategies as st

from emu.collectives.names import COLLECTIVES, HAN_ALGORITHMS, LEVELS, RELEASED_COMPONENTS
from emu.collectives.rules.model import CollectiveBlock, Configuration, Entry, LevelBlock, Rules

SITE = """\
2                 # collectives
reduce
  1
  2               # the whole communicator
    2
    1
      1
      0 basic
    32
      3
      0 tuned
      2048 han
      1048576 adapt
scatter
  1
  2
    1
    1
      1
      0 han
"""

SITE_RULES = [
    ("reduce", "global_communicator", 1, 0, "basic"),
    ("reduce", "global_communicator", 32, 0, "tuned"),
    ("reduce", "global_communicator", 32, 2048, "han"),
    ("reduce", "global_communicator", 32, 1048576, "adapt"),
    ("scatter", "global_communicator", 1, 0, "han"),
]


def lines(text):
    """A file from one line of text, with | for each line end."""
    return text.replace("|", "\n") + "\n"


def dumped(rules):
    return [rule.dumped for rule in rules]


def _starts(draw, first, most):
    return [first, *draw(st.lists(st.integers(first, most), max_size=3))][: draw(st.integers(0, 4))]


@st.composite
def valid_rules(draw, most_bytes=2**31 - 1, most_ranks=100, collectives=COLLECTIVES, algorithms=False):
    def entry(collective, size):
        component = draw(st.sampled_from(RELEASED_COMPONENTS))
        choices = HAN_ALGORITHMS.get(collective, ()) if algorithms and component == "han" else ()
        return Entry(size, component, draw(st.sampled_from((None, *choices))))

    def level(collective, name):
        configurations = (
            Configuration(ranks, tuple(entry(collective, size) for size in _starts(draw, 0, most_bytes)))
            for ranks in _starts(draw, 1, most_ranks)
        )
        return LevelBlock(name, tuple(configurations))

    def block(name):
        return CollectiveBlock(
            name, tuple(level(name, each) for each in draw(st.lists(st.sampled_from(LEVELS), max_size=3)))
        )

    return Rules(tuple(map(block, draw(st.lists(st.sampled_from(collectives), min_size=1, max_size=3)))))
