"""Fat-tree routing: every pair on one lane, on intact and on damaged trees."""
