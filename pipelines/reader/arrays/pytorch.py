"""`recprep.torch_dataset` and `recprep.keyed_jagged_tensor`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from recprep.pipelines.reader.arrays.dataset import Arrays
from recprep.pipelines.reader.arrays.rows import in_one_process
from recprep.pipelines.reader.arrays.tables import Ragged
from recprep.schemas.errors import ConfigError
from recprep.schemas.names import suggest

try:
    import torch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("recprep.torch_dataset needs PyTorch: pip install 'recprep[torch]'") from error


class TorchDataset(torch.utils.data.IterableDataset):
    """Batches of `(features, labels, weights)`. Bytes, which PyTorch has no dtype for, come as NumPy object arrays.

    Takes the arguments of `recprep.arrays`, or else a dataset that `arrays`, `load`, `mix` or `dummy` returned.
    Iterate it directly, or through `DataLoader(dataset, batch_size=None)`. With `pin_memory` and a GPU, tensors come
    in page-locked memory.
    """

    def __init__(self, source: Any, *arguments: Any, pin_memory: bool = False, **options: Any) -> None:
        made = isinstance(source, Arrays) or hasattr(source, "element_spec")
        if made and (arguments or options):
            raise ConfigError("torch_dataset: pass these arguments to the call that made the dataset.")
        self._batches = source if made else Arrays(source, *arguments, **options)
        self._pin_memory, self._in_worker = pin_memory, torch.zeros((), dtype=torch.bool).share_memory_()
        if isinstance(self._batches, Arrays):  # A DataLoader's worker moves the position, and sees `set_epoch`.
            self._batches.position.cells = torch.as_tensor(self._batches.position.cells).share_memory_()

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        if worker := torch.utils.data.get_worker_info():
            self._arrays("num_workers")
        # The reader has threads of its own, and a second worker would have to read the same shards again.
        if _is_spare_worker():
            return iter(())
        self._in_worker.fill_(bool(worker))
        pinned = self._pin_memory and not worker and torch.cuda.is_available()
        return (_to_torch(batch, pinned) for batch in in_one_process(self._batches))

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass over the dataset take the order of pass `epoch`. Call it on every rank."""
        self._arrays("set_epoch").set_epoch(epoch)

    def state_dict(self, batches: int | None = None) -> dict[str, Any]:
        """The position after the batches given so far, or after so many `batches` since this loop began."""
        if batches is None and self._in_worker and not torch.utils.data.get_worker_info():
            raise ConfigError(
                "state_dict: a DataLoader's worker reads ahead of training, so say how many batches have been used "
                "since this loop began, as in dataset.state_dict(batches=N), or use num_workers=0."
            )
        return {} if _is_spare_worker() else self._arrays("state_dict").state_dict(batches)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Makes the next pass go on from a `state_dict`, on any number of ranks."""
        if not _is_spare_worker():
            self._arrays("load_state_dict").load_state_dict(state)

    def __getstate__(self) -> dict[str, Any]:
        self._arrays("num_workers")
        return dict(vars(self))

    def _arrays(self, use: str) -> Arrays:
        if not isinstance(self._batches, Arrays):
            raise ConfigError(
                f"{use}: this does not work on top of a tf.data.Dataset. Give torch_dataset the folder, or the sources "
                "of the mixture, and the other arguments."
            )
        return self._batches


def _is_spare_worker() -> bool:
    return bool((worker := torch.utils.data.get_worker_info()) and worker.id)


def _to_torch(value: Any, pinned: bool) -> Any:
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OSU":
            return value
        if value.dtype.kind == "V":
            tensor = torch.from_numpy(value.view(np.int16)).view(torch.bfloat16)
        else:
            tensor = torch.from_numpy(value)
        return tensor.pin_memory() if pinned else tensor
    if isinstance(value, Mapping):
        return {name: _to_torch(each, pinned) for name, each in value.items()}
    if isinstance(value, tuple | list):
        parts = (_to_torch(each, pinned) for each in value)
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    if isinstance(value, torch.Tensor) or not hasattr(value, "numpy"):
        return value
    # TensorFlow's tensors.
    if hasattr(value, "row_splits"):
        return _to_torch(Ragged(value.values, value.row_lengths()), pinned)
    return _to_torch(np.asarray(value.numpy()), pinned)


def keyed_jagged_tensor(features: Mapping[str, Any], keys: Sequence[str]) -> Any:
    """Some id features of a batch, ragged or not, as TorchRec's `KeyedJaggedTensor`."""
    from torchrec import KeyedJaggedTensor

    parts = []
    for key in keys:
        if key not in features:
            raise ConfigError(f"keys: the batch has no feature {key!r}.{suggest(key, features)}")
        column = features[key]
        values = column.values if isinstance(column, Ragged) else column
        if values.dtype != torch.int64:
            raise ConfigError(
                f"keys: {key!r} is {values.dtype}, not ids in a tensor. Give it a `vocabulary` or `hash`."
            )
        if not isinstance(column, Ragged):
            column = Ragged(values.reshape(-1), values.new_full([len(values)], values.shape[1:].numel()))
        parts.append(column)
    if len({len(part.lengths) for part in parts}) != 1:
        raise ConfigError(
            "keys: name one or more features with the same number of rows. Negatives need their own call."
        )
    values, lengths = map(torch.cat, zip(*parts, strict=True))
    return KeyedJaggedTensor(list(keys), values, lengths=lengths, stride=len(parts[0].lengths))
