"""What people and the control cycle do to whole jobs: submitting, adopting, cancelling, extending and archiving them.

A submission starts in `submit`, which has `drafts` build the row, `rules` and `preflight` check it, and then saves it.
`bulk` and `sweeps` do the same for many jobs. Of the other action packages, this one imports only `attempts`.
"""
