"""Queries that every API request or submission makes, whose SQL would take longer to build than to run."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from django.db import DEFAULT_DB_ALIAS, connections, models
from django.db.models.sql.compiler import SQLCompiler

Row = TypeVar("Row", bound=models.Model)

COUNT = models.Func(template="COUNT(*)", output_field=models.IntegerField())  # as `count()` would run the query


class _Slot(models.Expression):
    """Stands in the query for the value at its index."""

    def __init__(self, index: int, output_field: "models.Field[Any, Any]") -> None:
        super().__init__(output_field)
        self.index = index

    def as_sql(self, compiler: SQLCompiler, connection: Any) -> tuple[str, Any]:
        return "%s", [self]


class Prepared(Generic[Row]):
    """`build` is called once, with a stand-in for each value, of the type of its field."""

    def __init__(self, build: Callable[..., models.QuerySet[Row, Any]], *fields: "models.Field[Any, Any]") -> None:
        self._build, self._fields = build, fields
        self._compiled: dict[str, tuple[SQLCompiler, str, Any, Any]] = {}

    def rows(self, *values: object) -> list[Any]:
        database = connections[DEFAULT_DB_ALIAS]
        compiler, sql, parameters, converters = self._compiled.get(database.vendor) or self._compile(database.vendor)
        given = [field.get_db_prep_value(value, database) for field, value in zip(self._fields, values, strict=True)]
        with database.cursor() as cursor:
            cursor.execute(sql, [given[each.index] if isinstance(each, _Slot) else each for each in parameters])
            return list(compiler.apply_converters(cursor.fetchall(), converters))

    def objects(self, *values: object) -> list[Row]:
        """Runs a query of one table, and returns its rows as model instances."""
        rows = self.rows(*values)
        compiler: Any = self._compiled[connections[DEFAULT_DB_ALIAS].vendor][0]
        names = {column.target.attname for column, _, _ in compiler.select} if rows else ()
        return [compiler.query.model.from_db(DEFAULT_DB_ALIAS, names, row) for row in rows]

    def _compile(self, vendor: str) -> tuple[SQLCompiler, str, Any, Any]:
        query = self._build(*(_Slot(index, field) for index, field in enumerate(self._fields))).query
        compiler = query.get_compiler(DEFAULT_DB_ALIAS)
        sql, parameters = compiler.as_sql()
        columns = [column for column, _, _ in compiler.select]
        self._compiled[vendor] = compiler, sql, parameters, compiler.get_converters(columns)
        return self._compiled[vendor]
