"""A config's `tables`, `joins`, labels from events, `sessions` and `leave_last`, as sorts by key in rounds.

`declare` makes each log's columns, with `lookups` for each join. `rounds` orders the sorts, and `logs` says what each
log computes for them.
"""
