"""The checker. It shares no code with the routers."""
