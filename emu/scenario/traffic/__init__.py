"""Patterns of traffic between hosts, as RxD messages with every payload checked, or as rates under the flow model.

`jobs` says who sends to whom, on which hosts and SLs. `runner` sends the packets, `flow_model` works
out the rates instead, and both give a `result`.

Each host takes part by its first port. It keeps 2 to 512 messages outstanding: as many as fit in 4 MiB, or in its share
of 256 MiB. Each stage ends with an idle round trip. So by default `shift` and `ring` send more than 4 messages where
the hosts' links are fast or the fabric is wide: enough, at 64 KiB or more each, to last for 14 round trips.
"""
