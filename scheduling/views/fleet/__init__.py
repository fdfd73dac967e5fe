"""An admin's pages for clusters, pools, tiers, nodes, MIG layouts, cordons, maintenance and GPU use."""
