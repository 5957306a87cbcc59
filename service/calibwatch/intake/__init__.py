"""From bytes to columns: events are decoded and validated once, here."""
