"""Converts a table to the bytes of a volume, and back.

The bytes are a NumPy .npz file that holds only numbers and text: an array for each column, and the format's version.
"""

from collections import OrderedDict
from collections.abc import Mapping
from io import BytesIO
from threading import Lock
from uuid import UUID

import numpy as np

from scheduling.models import ArchiveVolume
from scheduling.reports.archive.extract import CAUSES, DEMANDS, RUNS, WAITS
from scheduling.reports.archive.sorting import Column, numbered
from scheduling.reports.archive.table import Layout, Table, names, narrowed
from tenants.errors import Conflict

# To add a column, raise this and give the column a default. A volume that names no version is version 1.
FORMAT_VERSION = 3
# By column: its value in the volumes that were written without it.
DEFAULTS: Mapping[str, int | float | bool | str] = {"wanted": ""}
LAYOUTS = {"runs": RUNS, "waits": WAITS, "causes": CAUSES, "demands": DEMANDS}  # by the volume's field
MOST_BYTES_KEPT = 192 * 2**20  # all the tables of about 1,400,000 jobs


def packed(layout: Layout, table: Table) -> bytes:
    arrays: dict[str, Column] = {"format_version": np.array(FORMAT_VERSION)}
    for name, kind in layout.items():
        column = table[name]
        if kind is str:
            codes, column = numbered(column)
            arrays[f"{name}_names"] = np.array([names[code] for code in codes], str)
        arrays[name] = narrowed(column)
    file = BytesIO()
    np.savez_compressed(file, allow_pickle=False, **arrays)
    return file.getvalue()


def unpacked(layout: Layout, content: bytes | memoryview) -> Table:
    with np.load(BytesIO(content), allow_pickle=False) as file:
        if (version := int(file.get("format_version", 1))) > FORMAT_VERSION:
            raise Conflict(
                "newer_version",
                f"The archive has a volume in format {version}, from a newer Fairway. This one reads formats up to "
                f"{FORMAT_VERSION}. Install that version.",
            )
        length = len(file["since"])
        columns = {name: _column(file, name, kind, length) for name, kind in layout.items()}
    return Table(length, columns.__getitem__)


def _column(file: Mapping[str, Column], name: str, kind: type, length: int) -> Column:
    if name not in file:
        default = DEFAULTS[name]
        return narrowed(np.full(length, names.code(default) if isinstance(default, str) else kind(default)))
    if kind is str:
        codes = np.array([names.code(text) for text in file[f"{name}_names"].tolist()], int)
        found: Column = narrowed(codes)[file[name]]
        return found
    return file[name] if kind is float else narrowed(file[name])


class Shelf:
    """The tables that this process has read lately. One is good for as long as its volume keeps its stamp."""

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[int, tuple[str, ...]], tuple[UUID, list[Table], int]] = OrderedDict()
        self._bytes, self._lock = 0, Lock()

    def read(self, pk: int, stamp: UUID, fields: tuple[str, ...]) -> tuple[UUID, list[Table]]:
        """As of that stamp or, if jobs have just been added, of the one returned."""
        key = pk, fields
        with self._lock:
            if key in self._kept and self._kept[key][0] == stamp:
                self._kept.move_to_end(key)
                return stamp, self._kept[key][1]
        stamp, *contents = ArchiveVolume.objects.values_list("stamp", *fields).get(pk=pk)
        tables = [unpacked(LAYOUTS[field], content) for field, content in zip(fields, contents, strict=True)]
        size = sum(
            table.narrow(name).nbytes for field, table in zip(fields, tables, strict=True) for name in LAYOUTS[field]
        )
        with self._lock:
            self._bytes += size - (self._kept.pop(key)[2] if key in self._kept else 0)
            self._kept[key] = stamp, tables, size
            while self._bytes > MOST_BYTES_KEPT:
                self._bytes -= self._kept.popitem(last=False)[1][2]
        return stamp, tables

    def clear(self) -> None:
        with self._lock:
            self._kept.clear()
            self._bytes = 0


volume_cache = Shelf()
