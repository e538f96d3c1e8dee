"""Charts and drawings of fabrics, as SVG or as images."""
