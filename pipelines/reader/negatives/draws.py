"""Draws items from a distribution, less any that are excluded, exactly and in bounded time.

Draws from the whole distribution that miss the excluded items are draws from the rest of it. So a few rounds of cheap
draws usually fill the sample. What they leave open is drawn from a list of all the items that remain, which always
ends. Without replacement, an item that is drawn joins the excluded ones.
"""

import numpy as np

from recprep.transforms.core.maths import Array, Maths

_ROUNDS = (4, 32)
"""The draws of each round, for each item that is wanted."""


class Distribution:
    def __init__(self, xp: Maths, log_q: np.ndarray, keep: np.ndarray, alias: np.ndarray, replacement: bool) -> None:
        """`keep` and `alias` are Walker's table for `log_q`."""
        self._xp, self.size, self._log_q, self._replacement = xp, len(log_q), xp.asarray(log_q), replacement
        self._slots = None if (keep >= 1).all() else (xp.asarray(keep), xp.asarray(alias.astype(np.int32)))

    def draw(self, count: int, excluded: Array | None, key: Array, counter: Array) -> Array:
        """`count` item numbers. `excluded` may have repeats, and the number after the last item."""
        xp, none = self._xp, self._xp.arange(0)
        if excluded is None and self._replacement:
            return self._from_all(count, key, counter)
        blocked = xp.marked(none if excluded is None else excluded, self.size + 1)

        def fill(found: Array, number: int) -> Array:
            round_key = key + (number << 56)
            if number == len(_ROUNDS):
                return xp.concatenate([found, self._from_the_rest(count, found, blocked, round_key, counter)])
            drawn = self._from_all(_ROUNDS[number] * count, round_key, counter)
            found = xp.concatenate([found, xp.take(drawn, xp.flatnonzero(~xp.take(blocked, drawn)))])
            found = found if self._replacement else xp.distinct(found)
            return xp.cond(xp.size(found) >= count, lambda: found[:count], lambda: fill(found, number + 1))

        return xp.reshape(fill(none, 0), [count])

    def _from_all(self, count: int, key: Array, counter: Array) -> Array:
        """One float64 has bits enough for both the slot and the choice within it."""
        xp = self._xp
        slots = xp.astype(points := xp.uniform(count, key, counter) * self.size, "int64")
        if self._slots is None:
            return slots
        keep, alias = (xp.take(each, slots) for each in self._slots)
        kept = points - xp.astype(slots, "float64") < xp.astype(keep, "float64")
        return xp.where(kept, slots, xp.astype(alias, "int64"))

    def _from_the_rest(self, count: int, found: Array, blocked: Array, key: Array, counter: Array) -> Array:
        xp = self._xp
        items = xp.flatnonzero(~blocked[:-1] & (self._log_q > -np.inf))
        message = (
            f"negative_sampler: too few items remain. Once the items of this batch and its users' positives are "
            f"excluded, {{}} of {self.size} can be drawn, and {count} negatives are wanted "
            f"{'with' if self._replacement else 'without'} replacement. Use `exclude: row`, or smaller batches."
        )
        items = items[: xp.at_least(xp.size(items), 1 if self._replacement else count, message)]
        if not self._replacement:
            items = xp.take(items, xp.flatnonzero(xp.take(xp.marked(found, self.size, False), items)))
        log_q, lacking = xp.astype(xp.take(self._log_q, items), "float64"), count - xp.size(found)
        if self._replacement:
            ends = xp.cumsum(xp.exp(log_q))
            return xp.take(items, xp.searchsorted(ends[:-1], xp.uniform(lacking, key, counter) * ends[-1], "right"))
        # The largest after adding Gumbel noise come in the order of drawing one by one.
        return xp.take(items, xp.argsort(xp.log(-xp.log(xp.uniform(xp.size(items), key, counter))) - log_q)[:lacking])


def log_shares(log_q: np.ndarray, count: int, replacement: bool) -> np.ndarray:
    """The log of each item's expected share of a sample, and last that for an unknown item. All are finite.

    Without replacement an item of chance q is in the sample with probability 1 - exp(-q t), for the t at which these
    add up to `count`. That is exact for equal chances, and close for others.

    >>> np.exp(log_shares(np.log([0.98, 0.01, 0.01]), 2, replacement=False)).round(2).tolist()
    [0.5, 0.25, 0.25, 0.25]
    """
    drawn, shares = np.isfinite(log_q), log_q.copy()
    if not replacement:
        chances, time = np.exp(log_q[drawn].astype(np.float64)), float(count)
        for _ in range(200):  # Newton's method, which here approaches from below.
            included = -np.expm1(-chances * time)
            if (lacking := count - included.sum()) < 1e-6 * count:
                break
            time += lacking / np.dot(chances, np.exp(-chances * time))
        shares[drawn] = np.log(included / count)
    floor = shares[drawn].min()
    return np.append(np.maximum(shares, floor), floor)
