"""What is stored, apart from the working state that it is made from.

    bytes --codec--> v1 --upgrade--> v2 --convert--> working state
    bytes <--------codec------------ v2 <--convert-- working state

`v1` and `v2` declare each format in the terms of `schema`. A new field of working state needs a line in its
area's file of `v2`, and a line in `upgrade` that says what it holds in older stores.
"""
