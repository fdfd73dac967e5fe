"""The checks of signing in: rate limits on passwords, and parsing the claims of the single sign-on provider.

The views call them. They may import `specs`, `models` and the layers below those.
"""
