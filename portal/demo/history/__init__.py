"""The demo's two weeks of history: `replay` runs a workload through the engine, and `rows` stores the result."""
