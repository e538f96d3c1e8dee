"""The names of the manager's rare paths."""

import enum


class RarePath(enum.StrEnum):
    """A branch of the manager that few runs take. A hunt lists those that none of its seeds reached."""

    BATCH_GIVEN_UP = "a sweep is given up for a newer trap"
    MORE_ROUNDS = "loss earns a request more rounds"
    REVISIT_FAILED = "a partial discovery falls back to a whole one"
    CONTRADICTION = "two answers contradict each other"
    DUPLICATE_GUID = "two nodes share a GUID"
    CHANGE_WITHOUT_TRAP = "a light sweep finds a change"
    WRONG_TABLE = "read-back finds a wrong table"
    WRONG_PORT = "read-back finds a wrong port"
    LIAR = "a node is named for lying"
    ADOPTION = "a new manager keeps the tables that it finds"
    HANDOVER = "a master hands over"
    TAKEOVER = "a standby loses its master"
    TWO_MASTERS = "two masters meet"
    LARGER_SIDE = "the other side of a merge keeps its LIDs"
