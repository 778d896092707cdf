"""ORC. A piece counts stripes."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
from pyarrow import orc

from recprep.pipelines.sources.base import InputFile, Piece
from recprep.pipelines.sources.detect import ORC
from recprep.pipelines.sources.files.faults import DAMAGE, ignoring_damage
from recprep.pipelines.sources.instants.orc_times import OrcTimes, orc_schema
from recprep.pipelines.sources.orc_footers import Footers
from recprep.pipelines.sources.sizes.orc_stripes import Stripes
from recprep.pipelines.sources.tables import Matcher, Part, TableSource, damage, open_file, require_format
from recprep.schemas.errors import DataError
from recprep.schemas.manifest import UnreadRest

_TRANSACTIONAL = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction", "row"]


class OrcSource(TableSource):
    def schema(self, file: InputFile) -> pa.Schema:
        with open_file(file) as stream, ignoring_damage():
            return orc_schema(orc.ORCFile(stream))
        return pa.schema([])

    def cut(self, file: InputFile, size: int) -> Sequence[Piece]:
        pieces, rows = [Piece(file)], 0
        with open_file(file) as stream, ignoring_damage():  # The last piece's reader reports damage.
            counts = [stripe.rows for stripe in Footers(orc.ORCFile(stream), stream).footer.stripes]
            for stripe, count in enumerate(counts):
                if (stripe - pieces[-1].start) * file.size >= size * len(counts):
                    pieces[-1:] = pieces[-1]._replace(stop=stripe), Piece(file, stripe, None, rows)
                rows += count
        return pieces

    def parts(self, piece: Piece, matcher: Matcher) -> Iterator[Part | UnreadRest]:
        file, row = piece.file, piece.first_row
        with open_file(file) as stream:
            require_format(file, stream.read_at(len(ORC), 0), "an ORC file", ORC)
            left: int | None = None
            try:
                reader = orc.ORCFile(stream)
                schema = orc_schema(reader)
                if schema.names == _TRANSACTIONAL:
                    raise DataError(
                        f"{file.path} belongs to a transactional Hive table, whose files also hold deleted rows. "
                        "Copy its current rows to an external table."
                    )
                if not reader.nrows:  # Hive writes such files without columns.
                    return
                columns = sorted({route[0] for route in matcher.match(file, schema).values()})
                footers = Footers(reader, stream)
                times = OrcTimes(file.path, footers, reader, schema, columns)
                columns, stripes = columns or schema.names[:1], Stripes(times.reader, footers, file.path)
                left = sum(stripes.rows[piece.start : piece.stop])
                for stripe in range(reader.nstripes)[piece.start : piece.stop]:
                    for batch in stripes.batches(stripe, columns):
                        batch.validate()
                        yield Part(times.corrected(batch, stripe), row, file.size * len(batch) // reader.nrows)
                        row, left = row + len(batch), left - len(batch)
            except DAMAGE as error:
                if "out of range for nanosecond" in str(error):  # The file is sound, so its rest must not be skipped.
                    raise DataError(
                        f"{file.path}, row {row + 1} or later: a timestamp lies outside the years 1677 to 2262, "
                        "and Arrow cannot read that from ORC. Save the table as Parquet, or make such times null."
                    ) from None
                yield damage(file, f"row {row + 1}", error, left)
