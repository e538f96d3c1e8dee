"""Sending MADs from a port: the requests, the client that retries them, and the public `Port`."""
