"""Switches and adapters: what each holds, and how its agents answer MADs."""
