"""What a config names, but does not hold: files, and the user's functions."""

from collections.abc import Mapping
from dataclasses import dataclass

from recprep.schemas.errors import ConfigError
from recprep.transforms.core.column import Column
from recprep.transforms.core.functions import UserFunction
from recprep.transforms.core.step import Specs
from recprep.transforms.features.preprocessing_fn import PreprocessingFn
from recprep.transforms.features.slicing import ReadFile
from recprep.transforms.rows.labels import ComputeLabel


@dataclass(frozen=True)
class Outside:
    read_file: ReadFile
    labels_hide_fields: bool = False
    """Whether a join takes a name that is both a field and a task for the label, as it did in earlier releases."""

    def function(self, key: str, name: str) -> UserFunction:
        path = name.rpartition(":")[0]
        try:
            return UserFunction(key, str(name), self.read_file(path) if path.endswith(".py") else None)
        except OSError as error:
            raise ConfigError(f"{key}: cannot read {path}: {error.strerror}") from None

    def label_function(self, task: str, option: str, name: str, labels: Mapping[str, Column]) -> Column:
        """The label that the function under the task's `option` makes of `labels`."""
        function = self.function(f"tasks.{task}.{option}", name)
        return ComputeLabel.attach(task, function, labels, as_dict=option == "derive")

    def feature_function(self, name: str, inputs: Specs) -> PreprocessingFn:
        return PreprocessingFn.traced(self.function("preprocess.preprocessing_fn", name), inputs)
