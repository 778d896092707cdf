"""Small summaries of sampled values."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.pipelines.report.document import Columns, Histogram, Numbers, Tokens, hidden_token
from recprep.transforms.core import arrow

_LEVELS = (np.arange(40) + 0.5) / 40
_BINS, _TAIL = 24, 0.005
_TOP_TOKENS, _TOKEN_LENGTH = 20, 80
_MOST_VALUES = 1 << 16


def rounded(value: float, digits: int = 6) -> float:
    return float(f"{value:.{digits}g}")


def as_numbers(values: pa.Array) -> np.ndarray:
    """The values that are present, with bools as 0 and 1 and narrow floats as float32."""
    found = values.drop_null().to_numpy(zero_copy_only=False)
    if values.type == arrow.arrow_type("bfloat16", 1):
        return (found.astype(np.uint32) << 16).view(np.float32)
    return found.astype(np.float32 if found.dtype.kind == "f" else np.int64, copy=False)


def describe_numbers(values: np.ndarray) -> Numbers | None:
    """
    >>> found = describe_numbers(np.array([0, 0, 1, 3]))
    >>> found.min, found.max, found.zeros, found.histogram.counts
    (0, 3, 0.5, [2, 1, 0, 1])
    """
    whole = values.dtype.kind != "f"
    values = values if whole or (finite := np.isfinite(values)).all() else values[finite]
    if not len(values):
        return None
    least, most = (end.item() if whole else rounded(end, 7) for end in (values.min(), values.max()))
    if len(values) > _MOST_VALUES:
        values = values[np.random.default_rng(0).integers(len(values), size=_MOST_VALUES)]
    ordered = np.sort(values).astype(np.float64)
    return Numbers(
        min=least,
        max=most,
        mean=rounded(ordered.mean()),
        std=rounded(ordered.std()),
        zeros=rounded(1 - np.count_nonzero(ordered) / len(ordered), 4),
        quantiles=list(map(rounded, ordered[(_LEVELS * len(ordered)).astype(int)].tolist())),
        histogram=_histogram(ordered, whole),
    )


def _histogram(ordered: np.ndarray, whole: bool) -> Histogram:
    tail = int(_TAIL * len(ordered))
    low, high = ordered[tail], ordered[-1 - tail]
    if low == high:
        low, high = ordered[0], ordered[-1]
    bins = _BINS if high > low else 1
    if whole:  # Each bin holds equally many integers, or the bars would make a comb.
        width = np.ceil((high - low + 1) / _BINS)
        bins = int(np.ceil((high - low + 1) / width))
        low, high = low - 0.5, low - 0.5 + bins * width
    below = np.searchsorted(ordered, low + (high - low) * np.arange(1, bins) / bins).tolist()
    counts = [stop - start for start, stop in zip([0, *below], [*below, len(ordered)], strict=True)]
    return Histogram(low=low, high=high, counts=counts)


def describe_columns(table: np.ndarray) -> Columns:
    """`table` is `[rows, columns]`. Values that are not finite count as 0."""
    table = np.where(np.isfinite(table), table, 0)
    constant = np.count_nonzero((table == table[0]).all(axis=0))
    means, stds = table.mean(axis=0, dtype=np.float64), table.std(axis=0, dtype=np.float64)
    return Columns(
        constant=int(constant),
        means=[rounded(mean, 5) for mean in means.tolist()],
        stds=[rounded(std, 3) for std in stds.tolist()],
    )


def describe_tokens(
    values: pa.Array, include_values: bool, shown: Callable[[pa.Array], np.ndarray] | None = None
) -> Tokens:
    """`shown` tells which tokens may stand in clear; by default all.

    >>> describe_tokens(pa.array([b"a", b"\\xff", None, b"a", b"a"]), True)
    Tokens(distinct=2, top=[('a', 0.75), ('\\\\xff', 0.25)])
    """
    tokens, counts = pc.value_counts(present := values.drop_null()).flatten()
    top = np.argsort(-counts.to_numpy(), kind="stable")[: _TOP_TOKENS * include_values]
    shares = [rounded(count / len(present), 4) for count in counts.take(top).to_pylist()]
    texts = list(map(_text, tokens.take(top).to_pylist()))
    if shown and texts:
        texts = [text if ok else hidden_token(text) for text, ok in zip(texts, shown(tokens.take(top)), strict=True)]
    return Tokens(distinct=len(tokens), top=list(zip(texts, shares, strict=True)))


def _text(token: bytes | int) -> str:
    text = token.decode(errors="backslashreplace") if isinstance(token, bytes) else str(token)
    return text if len(text) <= _TOKEN_LENGTH else f"{text[:_TOKEN_LENGTH]}…"
