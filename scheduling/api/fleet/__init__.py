"""API routes for clusters and nodes: setup, the map, cordons, maintenance, layouts, scale-ups, GPU use and alerts."""
