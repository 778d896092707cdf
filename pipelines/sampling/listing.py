"""The files of the sampler's tables."""

from recprep.pipelines.input_files import list_inputs
from recprep.pipelines.sources.base import InputFile
from recprep.schemas.config import Config
from recprep.schemas.errors import DataError


def list_tables(config: Config) -> dict[str, list[InputFile]]:
    """By the keys of `NegativeSampler.tables`. Empty without a sampler."""
    found = {}
    for kind, paths in config.negative_sampler.tables.items() if config.negative_sampler else ():
        try:
            found[kind] = list_inputs(Config.model_construct(inputs=paths))
        except DataError as error:
            raise DataError(f"negative_sampler, the {kind} table: {error}") from None
    return found
