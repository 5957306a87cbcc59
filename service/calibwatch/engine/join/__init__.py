"""Where a prediction meets its outcome.

A model's `ledger` holds its `remembered` rows, finds them through an `index`, and saves them by `checkpoint`.
`match` is the compiled pass over the events; `layout` and `context` declare what it works on. `sampling` and
`thinning` choose which ids are kept.
"""
