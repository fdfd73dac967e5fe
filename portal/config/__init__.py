"""Reads and checks the settings in the environment.

`portal.settings` imports these modules, so none imports a model.
"""
