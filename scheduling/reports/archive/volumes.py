"""Encodes, decodes and caches the tables that are stored in an ArchiveVolume.

Each table is a Parquet file that names its format version. Formats 1 to 3 were NumPy .npz files, which are still read,
so an upgrade rewrites no volume.
"""

from collections import OrderedDict
from io import BytesIO
from threading import Lock
from typing import NamedTuple
from uuid import UUID

import numpy as np
import polars as pl

from scheduling.models import ArchiveVolume
from scheduling.reports.archive.tables import NAME, SCHEMAS, TIME, Tables
from tenants.errors import Conflict

# To add a column, raise this and have `decode_table` give older volumes a default.
FORMAT_VERSION = 4
PARQUET_MAGIC = b"PAR1"
MAX_CACHED_BYTES = 256 * 2**20  # all four tables of about 1,300,000 jobs


def encode_table(table: pl.DataFrame) -> bytes:
    file = BytesIO()
    table.write_parquet(file, metadata={"format_version": str(FORMAT_VERSION)})
    return file.getvalue()


def decode_table(name: str, content: bytes) -> pl.DataFrame:
    """Returns the table of this name from a volume's field. A newer format is refused, rather than read in part."""
    if not content.startswith(PARQUET_MAGIC):
        return _decode_npz(SCHEMAS[name], content)
    if (version := int(pl.read_parquet_metadata(content)["format_version"])) > FORMAT_VERSION:
        raise Conflict(
            "newer_version",
            f"The archive has a volume in format {version}, from a newer Fairway. This one reads formats up to "
            f"{FORMAT_VERSION}. Install that version.",
        )
    return pl.read_parquet(content)


def _decode_npz(schema: pl.Schema, content: bytes) -> pl.DataFrame:
    """Reads a table in formats 1 to 3, which have an array of numbers for each column.

    A time is a float of microseconds, and a name is an index into the array `<column>_names`.
    """
    with np.load(BytesIO(content), allow_pickle=False) as file:
        arrays = dict(file)
    if "requested_pool" in schema:
        # Formats 1 and 2 lack it. Format 3 calls it `wanted`, and leaves it empty where it equals `pool`.
        pools = arrays["pool_names"][arrays["pool"]]
        wanted = arrays["wanted_names"][arrays["wanted"]] if "wanted" in arrays else pools
        requested = np.unique(np.where(wanted == "", pools, wanted), return_inverse=True)
        arrays["requested_pool_names"], arrays["requested_pool"] = requested

    def read_column(name: str, dtype: pl.DataType) -> pl.Series:
        if dtype == NAME:
            return pl.Series(arrays[f"{name}_names"].tolist(), dtype=NAME).gather(arrays[name])
        return pl.Series(arrays[name].astype(np.int64) if dtype == TIME else arrays[name]).cast(dtype)

    return pl.DataFrame({name: read_column(name, dtype) for name, dtype in schema.items()})


class DecodedVolume(NamedTuple):
    stamp: UUID
    tables: Tables
    size_bytes: int


class VolumeCache:
    """The tables that this process has read most recently. An entry is valid while its volume keeps its stamp."""

    def __init__(self) -> None:
        self._entries: OrderedDict[tuple[int, tuple[str, ...]], DecodedVolume] = OrderedDict()
        self._size_bytes = 0
        self._lock = Lock()

    def read(self, pk: int, stamp: UUID, names: tuple[str, ...]) -> DecodedVolume:
        """Returns some of a volume's tables as of that stamp, or of a later one if jobs have just been added."""
        key = pk, names
        with self._lock:
            if key in self._entries and self._entries[key].stamp == stamp:
                self._entries.move_to_end(key)
                return self._entries[key]
        stamp, *contents = ArchiveVolume.objects.values_list("stamp", *names).get(pk=pk)
        tables = {name: decode_table(name, bytes(content)) for name, content in zip(names, contents, strict=True)}
        volume = DecodedVolume(stamp, tables, sum(int(table.estimated_size()) for table in tables.values()))
        with self._lock:
            if outdated := self._entries.pop(key, None):
                self._size_bytes -= outdated.size_bytes
            self._entries[key] = volume
            self._size_bytes += volume.size_bytes
            while self._size_bytes > MAX_CACHED_BYTES:
                self._size_bytes -= self._entries.popitem(last=False)[1].size_bytes
        return volume

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._size_bytes = 0


volume_cache = VolumeCache()
