"""Per-cell sums of pairs, over time and by count."""
