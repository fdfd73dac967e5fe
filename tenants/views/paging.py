"""Pages of a list that may have millions of rows, which would take longer to count than to show."""

from typing import Any

from django.core.paginator import Page, Paginator
from django.db.models import QuerySet

COUNTED_AHEAD = 1000
LAST_NUMBER = 10**9  # keeps an offset within what a database takes


class LongPaginator(Paginator[Any]):
    """Counts only so far beyond the page that is asked for. `has_more` says that the list goes on from there."""

    object_list: QuerySet[Any]
    has_more = False

    def get_page(self, number: int | float | str | None) -> Page[Any]:
        """As in Django: what is no number means the first page, and one that is out of range the last."""
        try:
            number = min(int(number or 1), LAST_NUMBER)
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
        """The rows before them are skipped in an index, and not joined to anything."""
        first = (number - 1) * self.per_page
        return list(self.object_list.values_list("pk", flat=True)[first : first + COUNTED_AHEAD + 1])
