"""The base of the models that are known by name."""

from django.core.validators import RegexValidator
from django.db import models

dns_label = RegexValidator(
    r"\A[a-z0-9]([a-z0-9-]*[a-z0-9])?\Z",
    "Use lower-case letters, digits and hyphens, and begin and end with a letter or a digit.",
)


class Named(models.Model):
    """A model whose name never changes, since objects in the cluster are named after it."""

    name = models.CharField(max_length=40, unique=True, validators=[dns_label])

    class Meta:
        abstract = True
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name
