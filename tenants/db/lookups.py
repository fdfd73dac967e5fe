"""Makes `icontains` and `iexact` ignore the case of every letter.

SQLite knows the case of ASCII letters only, and so does a PostgreSQL database whose locale is C.
"""

import re
from typing import Any

from django.db.models import CharField, Lookup, TextField, Value, lookups
from django.db.models.functions import Upper


class _EveryCase(Lookup[Any]):
    """A case-insensitive lookup that matches text outside ASCII with a pattern of both cases of each letter."""

    pattern: str

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        if not isinstance(self.rhs, str) or self.rhs.isascii():
            return super().as_sql(compiler, connection)
        letters = "".join(map(_either_case, self.rhs))
        return compiler.compile(lookups.Regex(Upper(self.lhs), self.pattern % letters))  # the text indexes hold UPPER


class IContains(_EveryCase, lookups.IContains):
    pattern = "%s"


class IExact(_EveryCase, lookups.IExact):
    pattern = r"\A%s\Z"

    def as_sqlite(self, compiler: Any, connection: Any) -> Any:
        """Compares in upper case, as PostgreSQL does, since Django's LIKE could not use an index of UPPER."""
        if isinstance(self.rhs, str) and self.rhs.isascii():
            return compiler.compile(lookups.Exact(Upper(self.lhs), Value(self.rhs.upper())))
        return self.as_sql(compiler, connection)


def _either_case(letter: str) -> str:
    cases = {letter, letter.lower(), letter.upper(), letter.casefold().upper()}
    cases |= {"\N{GREEK SMALL LETTER SIGMA}", "\N{GREEK SMALL LETTER FINAL SIGMA}"} if "Σ" in cases else set()
    return f"(?:{'|'.join(map(re.escape, sorted(cases)))})"


def register_lookups() -> None:
    for field in (CharField, TextField):
        field.register_lookup(IContains)
        field.register_lookup(IExact)
