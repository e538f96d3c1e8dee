"""Pure functions from a fabric to forwarding tables.

Start with `contract.py`, which says what an engine is, `registry.py`, which calls one, and `topology.py`, the numbering
that all of them share. `shapes` reads trees and meshes in the cabling, `lanes` frees paths of credit loops, `multipath`
routes the LIDs beyond a port's base LID, and `updates` plans the way from old tables to new ones.

To *heal* is to route again after a loss, and to change as few LFT entries as possible (see `changes.py`).
"""
