"""Negative items for each batch.

`stored` loads the dataset's `sampler` folder, `shared` draws the negatives that a batch shares, `hard` picks each
row's hard ones, and `sampler` makes features of both.
"""
