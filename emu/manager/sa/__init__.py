"""The subnet administrator, which answers the queries and the joins of hosts."""
