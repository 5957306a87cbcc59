"""Format 2, which this release writes: a file for each area. Fields meet the working state's by name."""
