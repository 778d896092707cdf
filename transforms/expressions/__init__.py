"""Expressions: `syntax` reads one's text, `build` makes it columns, and `entrywise` and `totals` compute those."""
