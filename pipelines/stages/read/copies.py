"""Shares one large compressed file between workers, by inflating it once into the job's folder.

That takes a twentieth of a job's work. A parallel inflater takes three to five times the CPU, and again in every pass.
"""

import uuid

import numpy as np

from recprep.pipelines import storage
from recprep.pipelines.sources.base import InputFile, Piece, Source
from recprep.pipelines.sources.files.faults import DAMAGE, open_input, require_damage
from recprep.schemas.errors import DataError

_BLOCK = 1 << 20


def cut_copy(source: Source, file: InputFile, size: int, folder: str) -> list[Piece]:
    """Pieces that stand for about `size` stored bytes. A file that is faulty has none, and its reader says why."""
    if type(source).worth_copying is Source.worth_copying:  # Its parts may not even be files.
        return []
    path, block = storage.join(folder, uuid.uuid4().hex), np.empty(_BLOCK, np.uint8).data
    try:
        with open_input(file.path) as stored:
            if (stream := source.worth_copying(stored)) is stored:
                return []
            with storage.create(path) as copy:
                while count := stream.readinto(block):
                    copy.write(block[:count])
            whole = Piece(file, copy=(path, stream.tell()))
        pieces = source.cut(whole.stored, max(size * whole.stored.size // file.size, 1))
    except DataError:
        return []
    except DAMAGE as error:
        require_damage(error)
        return []
    return [piece._replace(file=file, copy=whole.copy) for piece in pieces]
