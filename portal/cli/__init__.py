"""The `fairway` command: `client` calls a portal's API, `admin` opens its database, and `serve` and `simulate` run
locally.

Django and other slow imports are made inside the commands that need them, so that client commands start quickly.
"""
