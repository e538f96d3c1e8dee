"""`--node-name-map` for the commands that only read files, which start faster without the options of a run."""

import click

node_name_map_option = click.option(
    "--node-name-map", metavar="FILE", help="Names for nodes, by GUID, in the file that infiniband-diags reads."
)
