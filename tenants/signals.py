"""The signals by which the apps above this one follow changes to people, tenants and tokens."""

from django.dispatch import Signal

# Sent with `instance`, a removed person or tenant, in the transaction that restores it. Apps above this one delete
# what it must not get back.
restored = Signal()

# Sent with `instance`, a token, and its `successor`, which takes on whatever would have ended with it.
rotated = Signal()
