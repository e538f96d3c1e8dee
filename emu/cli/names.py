"""The option that gives nodes the names that their site knows them by."""

import click

node_name_map_option = click.option(
    "--node-name-map", metavar="FILE", help="Names for nodes, by GUID, in the file that infiniband-diags reads."
)
