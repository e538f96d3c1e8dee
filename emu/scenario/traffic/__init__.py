"""Patterns of traffic between hosts, as RxD messages with every payload checked, or as rates under the flow model.

`jobs` says who sends to whom, on which hosts and SLs. `runner` sends the packets, `flow_model` works out the rates
instead, and both give a `result`. `delivery` is a quick test that messages arrive.

A pattern is a series of stages, each a set of pairs that send at the same time. Each host takes part by its first port.
It keeps 2 to 512 messages outstanding: as many as fit in 4 MiB, or in its share of 256 MiB. Each stage ends with an
idle round trip, which would spoil the throughput of a short stage. So where the hosts' links are fast or the paths are
long, `shift` and `ring` by default send more than the usual 4 messages: enough, at 64 KiB or more each, to last for 14
round trips.
"""
