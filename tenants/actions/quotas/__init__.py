"""The actions on quota: requests, renewals, moves and per-person caps, with the check that guarantees fit."""
