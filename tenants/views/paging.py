"""Paginates lists that may have millions of rows, which would take longer to count than to show."""

from typing import Any, TypeVar

from django.core.paginator import Page, Paginator
from django.db.models import F, Max, QuerySet

Rows = TypeVar("Rows", bound=QuerySet[Any])
COUNTED_AHEAD = 1000
ROWS_SAMPLED, MIN_COMMON_MATCHES = 10_000, 100
MAX_PAGE_NUMBER = 10**9  # keeps an offset within what a database takes


class LongPaginator(Paginator[Any]):
    """A paginator that counts only a little past the requested page.

    `has_more` says that the list goes on from there.
    """

    object_list: QuerySet[Any]
    has_more = False

    def get_page(self, number: int | float | str | None) -> Page[Any]:
        """Returns a page.

        As in Django, a number that is invalid means the first page, and one out of range the last.
        """
        try:
            number = min(int(number or 1), MAX_PAGE_NUMBER)
        except ValueError:
            number = 1
        ids = self._ids_from(number) if number >= 1 else []
        if not ids and number != 1:
            number = self.num_pages
            ids = self._ids_from(number)
        self.has_more = len(ids) > COUNTED_AHEAD
        self.__dict__["count"] = (number - 1) * self.per_page + min(len(ids), COUNTED_AHEAD)
        return Page(self.object_list.filter(pk__in=ids[: self.per_page]), number, self)

    def _ids_from(self, number: int) -> list[int]:
        """Returns the ids from this page on. Reading only ids lets the database skip the earlier rows in an index."""
        first = (number - 1) * self.per_page
        return list(self.object_list.values_list("pk", flat=True)[first : first + COUNTED_AHEAD + 1])


def search_results(rows: Rows) -> Rows:
    """Orders a text search newest first, in the way that gives PostgreSQL the better plan.

    The newest rows are sampled to tell whether matches are common. If they are rare but the planner guesses otherwise,
    it reads the whole table in order rather than use the text index.
    """
    newest = rows.model.objects.aggregate(newest=Max("pk", default=0))["newest"]
    is_common = rows.filter(pk__gt=newest - ROWS_SAMPLED).order_by("-pk")[MIN_COMMON_MATCHES:].exists()
    return rows.order_by("-pk" if is_common else (F("pk") + 0).desc())
