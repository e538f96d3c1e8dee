"""Fat-trees: their levels and shape from the cabling alone, and where the cabling departs from that shape."""
