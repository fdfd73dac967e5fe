"""What an admin applies before Fairway can manage a cluster: RBAC, an account, and Kueue's or Volcano's settings."""
