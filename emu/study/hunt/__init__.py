"""The hunt: a search for faults from which a fabric does not heal.

For each seed, `draw` makes a `Plan` of faults, `script` writes the plan as a scenario script, and `trial` runs that
script. `search` does so for many seeds. A plan that fails is a *find*. `search` *shrinks* finds, by dropping all that
the failure does not need, and `finds` saves each shrunk find as a script that replays it.
"""
