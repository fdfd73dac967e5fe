"""The commands that `manage.py` finds in this app."""
