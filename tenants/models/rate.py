from django.db import models

from tenants.models.fleet import Pool


class RateChange(models.Model):
    """The history of a pool's rate, so that past use keeps the price of its day."""

    pool = models.ForeignKey(Pool, models.CASCADE, related_name="rate_changes")
    at = models.DateTimeField()
    rate = models.FloatField(null=True)  # None: no longer priced

    def __str__(self) -> str:
        return f"{self.rate} from {self.at}"
