"""The Django forms of the pages in `scheduling.views`.

Most are built from a spec, which does the validation, so a form only adds labels, hints and layout. They may import
`specs`, `actions` and all below those, but not `queries` or `views`.
"""
