"""The checker, and other measures of a set of forwarding tables. It shares no code with the routers or the data path.

- The verdict: `checker` follows every path and fills in a `verdict`. It numbers the cabling with `wiring`, follows the
  LFTs with `forwarding` and the port groups with `adaptive`, finds VLs with `lanes`, and credit loops with `cdg`.
  `paths` traces single paths by code of its own, to explain a failure. `recheck` repeats only what a change affects.
- Beside unicast: `access` judges P_Keys, `multicast` the multicast tables, and `path_records` the SA's answers.
- Two sets of tables: `changes` compares them, and `transition` finds the loops on the way from one to the other.
- Bandwidth: `choices` spreads traffic over what the tables allow, for the samples of `permutations` and the flow model
  in `rates`. `even_spread` ignores the tables, and so gives the yardstick for them and the figure of `capacity`.
"""
