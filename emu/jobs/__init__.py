"""Whole jobs as plain calls: run, traffic and compare."""
