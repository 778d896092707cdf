"""Which day or hour an input file holds."""

from datetime import datetime

from recprep.pipelines import storage
from recprep.pipelines.sources.base import InputFile
from recprep.pipelines.sources.files.dates import DATE
from recprep.schemas.inputs import Table


def period_of(file: InputFile, config: Table) -> str:
    """The folder of a date window, else the last date in the path, else the file's folder below the inputs."""
    if window := config.explicit_date_inputs or config.explicit_datetime_inputs:
        folder = "/".join(file.key.split("/")[: window.path_format.count("/") + 1])
        try:
            time = datetime.strptime(folder, window.path_format)
        except ValueError:  # Not all that `strftime` writes can be read back.
            return folder
        return time.strftime("%Y-%m-%d" if config.explicit_date_inputs else "%Y-%m-%d %Hh")
    if not (dates := list(DATE.finditer(file.path))):
        folders = storage.parent(file.key).encode(errors="replace").decode().split("/")
        # The value in `user=7/` is a field's, which the dataset may hide.
        fields = {field.name for field in config.declared_fields()} if "=" in file.key else set()
        return "/".join(
            f"{name}=*" if (name := each.partition("=")[0]) in fields and name != each else each for each in folders
        )
    date = dates[-1]
    return f"{date['year']}-{date['month']}-{date['day']}" + (f" {date['hour']}h" if date["hour"] else "")
