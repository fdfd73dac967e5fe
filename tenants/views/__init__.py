"""The pages for accounts, people, tokens, requests and the audit log, with the helpers that all other pages use.

A view reads through `visible_to`, binds a form, and writes only by calling an action.
"""
