"""What an admin applies before Fairway can manage a cluster: its RBAC rules, its account, and Kueue's or Volcano's
settings.
"""
