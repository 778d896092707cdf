"""Fits the narrow features with tensorflow-transform, and exports them to `serving` under recprep's signatures."""

import sys
from pathlib import Path

import tensorflow as tf
import tensorflow_transform as tft

from benchmarks.peers import narrow_tft


def run(config: Path, output: Path) -> None:
    narrow_tft.run(config, output)
    spec = narrow_tft.FEATURE_SPEC
    model = tf.Module()
    model.transform = tft.TFTransformOutput(str(output)).transform_features_layer()

    @tf.function
    def from_examples(examples: tf.Tensor) -> dict[str, tf.Tensor]:
        return model.transform(tf.io.parse_example(examples, spec))

    @tf.function
    def from_tensors(**raw: tf.Tensor) -> dict[str, tf.Tensor]:
        return model.transform(raw)

    tensors = {name: tf.TensorSpec([None, 1], feature.dtype, name) for name, feature in spec.items()}
    signatures = {
        "serving_default": from_examples.get_concrete_function(tf.TensorSpec([None], tf.string, "examples")),
        "tensors": from_tensors.get_concrete_function(**tensors),
    }
    tf.saved_model.save(model, str(output / "serving"), signatures)


if __name__ == "__main__":
    run(*map(Path, sys.argv[1:]))
