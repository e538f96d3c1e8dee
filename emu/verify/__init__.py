"""The checker, and other measures of a set of forwarding tables. It shares no code with the routers or the data path.

- The verdict: `checker` follows every path and fills in a `verdict`. It numbers the cabling with `wiring`, follows the
  LFTs with `forwarding` and the port groups with `adaptive`, finds VLs with `lanes`, and credit loops with `cdg`.
  `paths` traces single paths by code of its own, to explain a failure. `recheck` repeats only what a change affects.
- Besides unicast: `access` judges P_Keys, `multicast` the multicast tables, and `path_records` the SA's answers.
- Two sets of tables: `changes` compares them, and `transition` finds the loops while one replaces the other.
- Bandwidth: `choices` spreads traffic over what the tables allow, for the samples of `permutations` and the flow model
  in `rates`. `even_spread` spreads it over all shortest paths instead, as a yardstick for the tables and for the
  total bandwidth in `capacity`. `slow_links` finds the cables that are slower than their peers.

Throughout, a `level` is an SL and a `lane` is a VL, and "by [a, b]" says what an array is indexed by. `wiring` defines
host, home, channel and slot; `lanes` defines source group; and `cdg` defines turn.
"""
