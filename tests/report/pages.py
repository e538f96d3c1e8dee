"""Fabrics with hostile names, and a reader of pages."""

import html.parser

import emu

ODD_NAMES = [
    "<script>alert(1)</script> [red]",
    "=SUM(A1:A9)",
    'nœud "été" 12 ',
    "a;@b \x1b[31m$x^$",
    "</title><img src=x>",
]


def oddly_named():
    fabric = emu.mesh([3, 2], cut=1)
    for nodes in (fabric.hosts, fabric.switches):
        for node, name in zip(nodes, ODD_NAMES, strict=False):
            node.name = name
    return fabric


class Parsed(html.parser.HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += data + "\n"
