"""Replays a trace of jobs through the engine or a baseline policy, and reports how each did.

`trace` and `trace_files` define the input, `runner` is the event loop, `model` says how simulated jobs behave, and
`figures` and `report` measure the result. It imports the engine and `charts`, and no Django.
"""
