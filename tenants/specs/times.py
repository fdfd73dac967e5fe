"""Serializer fields for dates and times. A date alone stands for that whole day, in the current time zone."""

import re
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from django.utils import timezone
from rest_framework import serializers

from tenants.formats.time_zones import fits_every_zone, format_local_minute

NOT_A_TIME = "Write a date like 2031-03-24, or a date and a time like 2031-03-24 14:30."
JUST_NOW = timedelta(minutes=1)  # covers a script's delay, and a person who types the present minute
ONE_DIGIT_HOUR = r"(?<=[0-9]{4}-[0-9]{2}-[0-9]{2}) +(?=[0-9]:)"


class Time(serializers.DateTimeField):
    """An ISO 8601 time, which is local unless it has an offset. A date alone means the start of that day."""

    date_offset_days = 0  # a date alone means the midnight this many days after its start

    def __init__(self, *, first_if_repeated: bool = False, **options: Any) -> None:
        """A local time that the clocks pass twice is refused, unless `first_if_repeated`."""
        super().__init__(**options)
        self.first_if_repeated = first_if_repeated

    def to_internal_value(self, value: Any) -> datetime:
        day = _day(value)
        written = datetime.combine(day, time.min) if day else _moment(value)
        if not fits_every_zone(written):
            raise serializers.ValidationError(f"The year cannot be {written.year}.")
        if day:  # where the clocks skip midnight, this is the moment at which they do
            return timezone.make_aware(written + timedelta(days=self.date_offset_days)).astimezone(UTC)
        return (written if written.tzinfo else self._local(written)).astimezone(UTC)

    def _local(self, written: datetime) -> datetime:
        first, second = (timezone.make_aware(written.replace(fold=fold)) for fold in (0, 1))
        if first.timestamp() > second.timestamp():
            raise serializers.ValidationError(
                f"The clocks of {first.tzinfo} skip {written:%H:%M} on that day. Give an earlier or a later time."
            )
        if first.timestamp() < second.timestamp() and not self.first_if_repeated:
            either, other = (each.isoformat(" ", "minutes") for each in (first, second))
            raise serializers.ValidationError(
                f"The clocks of {first.tzinfo} pass {written:%H:%M} twice on that day. Write {either} or {other}."
            )
        return first


class End(Time):
    """The end of a period. A date alone includes that day."""

    date_offset_days = 1


class Start(Time):
    """The start of something that is yet to happen, so a time in the past is refused."""

    def __init__(self, *, if_absent: str, allow_today: bool = False, **options: Any) -> None:
        """Takes the words for when it starts `if_absent`. With `allow_today`, today's date alone is not in the past."""
        super().__init__(required=False, allow_null=True, help_text=f"{if_absent.capitalize()}, if absent.", **options)
        self.if_absent, self.allow_today = if_absent, allow_today

    def to_internal_value(self, value: Any) -> datetime:
        moment, is_today = super().to_internal_value(value), _day(value) == timezone.localdate()
        if moment < timezone.now() - JUST_NOW and not (is_today and self.allow_today):
            raise serializers.ValidationError(
                f"{format_local_minute(moment)} is in the past. Give a later time, or none to start {self.if_absent}."
            )
        return moment


def _day(value: Any) -> date | None:
    """Returns the date, if the value is one with no time."""
    try:
        return date.fromisoformat(str(value).strip())
    except ValueError:
        return None


def _moment(value: Any) -> datetime:
    try:
        return datetime.fromisoformat(re.sub(ONE_DIGIT_HOUR, " 0", str(value).strip()[:100]))
    except ValueError:
        raise serializers.ValidationError(f"There is no such time as {str(value)[:40]!r}. {NOT_A_TIME}") from None
