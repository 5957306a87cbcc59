"""From format 1 to format 2, a file for each area.

`carried` and `carried_records` keep every field whose name stays, so a new field takes one more keyword. Each
value is upgraded alone, as it is read, and is stored in format 2 when it next changes.
"""
