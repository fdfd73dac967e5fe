"""API routes for jobs, sweeps and templates, and those that a running job calls to report checkpoints."""
