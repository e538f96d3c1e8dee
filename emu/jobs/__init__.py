"""Whole jobs as plain calls, such as a run, a traffic pattern, a comparison of routings or an audit of cabling."""
