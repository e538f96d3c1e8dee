"""MPI collectives over RxD, split into steps within and between hosts, as Open MPI's HAN component does.

Open MPI has several implementations of the collectives, called *components*, such as `han` and `tuned`. In this
package a *node* is a host, as in Open MPI.

A program calls a collective on a `communicator`. `buffers` gives each rank its input, and `plan` chooses the steps of
the call and a component for each, following the `rules`. `components` has the algorithms of the steps, `ranks` runs
them in virtual time, and `transport` carries their messages between hosts.
"""
