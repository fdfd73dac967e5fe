"""The Django project: settings, URLs, the `fairway` command, notifications, backups and the demo.

This is the top layer. It may import `scheduling` and `tenants`, and neither of them imports it.
"""
