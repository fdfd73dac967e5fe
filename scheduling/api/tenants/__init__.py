"""API routes about tenants and people that involve jobs or clusters. The others are in `tenants.api`."""
