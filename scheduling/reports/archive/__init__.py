"""The figures of jobs, in columns: those of finished jobs from the archive's volumes, and the rest from their rows."""
