"""From bytes to the log: decode, validate once into columns, and append."""
