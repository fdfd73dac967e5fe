"""API routes for quota usage, and for reviewing, previewing and reverting changes to quotas."""
