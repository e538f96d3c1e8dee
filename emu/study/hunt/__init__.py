"""The hunt: a search for faults from which a fabric does not heal.

For each seed, `draw` makes a `Plan` of faults, `script` writes it as a scenario, and `trial` runs that text. `search`
does so for many seeds, and shrinks the plans that fail. `finds` saves each as a script that replays it.
"""
