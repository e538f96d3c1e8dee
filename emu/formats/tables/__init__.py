"""The files that hold forwarding tables, SLs and VLs. `load` reads them, and `dumps` writes them."""
