"""The pages for quota requests, grants, and changes to quotas with their previews."""
