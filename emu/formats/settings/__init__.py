"""The files that tune a manager or an engine."""
