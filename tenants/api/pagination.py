"""Cursor pagination for the API's lists."""

import re
from typing import Any

from django.db.models import TextField
from django.db.models.functions import Cast, Length
from rest_framework import exceptions
from rest_framework.pagination import Cursor, CursorPagination
from rest_framework.request import Request

from tenants.db.large_fields import large_fields_of
from tenants.errors import Invalid

MAX_CHARACTERS = 16 * 2**20  # in the large fields of one page's rows


class CursorPages(CursorPagination):
    """Pages by cursor, which unlike an offset neither skips nor repeats rows while new ones arrive."""

    page_size = 100
    max_page_size = 1000
    page_size_query_param = "page_size"
    page_size_query_description = f"{page_size} if absent, and {max_page_size} at most."
    cursor_query_description = "Follow `next` rather than build this."
    _reduced_size: int | None = None  # the page size, if large rows have reduced it

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> list[Any] | None:
        """Returns a page, which is shortened if its rows are large.

        A list with joins first finds its ids in an index, since a filter may have to pass over a million rows.
        """
        if view.ordering != "-pk" or not queryset.query.select_related:
            return super().paginate_queryset(queryset, request, view)
        page: list[Any] = super().paginate_queryset(queryset.values("pk"), request, view) or []
        self._reduced_size = _how_many_fit(queryset.filter(pk__in=[row["pk"] for row in page]).order_by("-pk"))
        if self._reduced_size and self._reduced_size < len(page):
            page = super().paginate_queryset(queryset.values("pk"), request, view) or []
        return list(queryset.filter(pk__in=[row["pk"] for row in page]).order_by("-pk"))

    def get_page_size(self, request: Request) -> int | None:
        """Returns the page size, and refuses one that cannot be read, for which DRF would take the default."""
        if not re.fullmatch("0*[1-9][0-9]*|", request.query_params.get("page_size", "")):
            raise Invalid({"page_size": f"Give a whole number from 1 to {self.max_page_size}."})
        return self._reduced_size or super().get_page_size(request)

    def get_ordering(self, request: Request, queryset: Any, view: Any) -> tuple[str, ...]:
        return (view.ordering,)

    def decode_cursor(self, request: Request) -> Cursor | None:
        """Decodes a cursor, and refuses one whose position is not a name or an id, since that goes into a query."""
        damaged = Invalid({"cursor": "This is not a cursor of this list."})
        try:
            cursor = super().decode_cursor(request)
        except exceptions.NotFound:
            raise damaged from None
        form = r"[a-z0-9-]+" if self.ordering == ("name",) else r"[0-9]{1,18}"
        if cursor and cursor.position is not None and not re.fullmatch(form, str(cursor.position)):
            raise damaged
        return cursor


def _how_many_fit(rows: Any) -> int | None:
    """Returns how many of these rows come before the size of a page is passed, or None if all do."""
    if not (large := large_fields_of(rows.model)):
        return None
    total = 0
    for count, sizes in enumerate(rows.values_list(*(Length(Cast(name, TextField())) for name in large)), start=1):
        if (total := total + sum(filter(None, sizes))) > MAX_CHARACTERS:
            return count
    return None
