"""The app that notifies people in the portal, by email and through webhooks.

`sources` finds events in the other apps' rows, `routing` stores them as messages, `delivery` sends those, and `web` has
the pages and the API. It may import `scheduling` and `tenants`, and neither of them knows of it.
"""
