"""Sending MADs from a port: the requests, the one client that retries them, and the public `Port`."""
