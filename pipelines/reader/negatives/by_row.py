"""What depends on each row's own item and user."""

from recprep.pipelines.reader.negatives.stored import ItemLists
from recprep.transforms.core.maths import Array, Maths

_USER = 1 << 32


def mask(xp: Maths, shared: Array, count: int, items: Array, positives: tuple[Array, Array] | None, size: int) -> Array:
    """`[rows, count]`: false where a shared negative is the row's item, or one of its `positives`, of `size` items."""
    rows = xp.arange(total := xp.size(items))
    if positives:
        listed, lengths = positives
        hits = xp.flatnonzero(xp.take(xp.marked(shared, size + 1), listed))
        rows = xp.concatenate([rows, xp.searchsorted(xp.cumsum(lengths), hits, "right")])
        items = xp.concatenate([items, xp.astype(xp.take(listed, hits), "int64")])
    ascending = xp.take(shared, order := xp.argsort(shared))
    firsts = xp.searchsorted(ascending, items)
    copies = xp.searchsorted(ascending, items, "right") - firsts
    cells = xp.repeat(rows * count, copies) + xp.take(order, xp.ranges(firsts, copies))
    return xp.reshape(xp.marked(cells, total * count, False), [total, count])


def hard_negatives(xp: Maths, lists: ItemLists, most: int, users: Array, items: Array) -> tuple[Array, Array]:
    """The heaviest of each row's user, row by row, and `[row, rank in the row]` for each. A `most` of 0 takes all.

    The job has taken the positive edges out of the lists. What a user has in this batch is taken out here.
    """
    own = xp.sort(users * _USER + items)
    spare = xp.searchsorted(own, (users + 1) * _USER) - xp.searchsorted(own, users * _USER)
    candidates, lengths = lists.of(users, most + spare if most else None)
    rows, candidates = xp.repeat(xp.arange(xp.size(users)), lengths), xp.astype(candidates, "int64")
    pairs = xp.take(users, rows) * _USER + candidates
    kept = xp.flatnonzero(xp.searchsorted(own, pairs) >= xp.searchsorted(own, pairs, "right"))
    rows = xp.take(rows, kept)
    ranks = xp.arange(xp.size(rows)) - xp.searchsorted(rows, rows)
    heaviest = xp.flatnonzero(ranks < (most or _USER))
    return xp.take(candidates, xp.take(kept, heaviest)), xp.take(xp.stack([rows, ranks], 1), heaviest)
