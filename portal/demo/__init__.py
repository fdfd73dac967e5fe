"""A simulated fleet with teams, two weeks of history and work that keeps arriving: `fairway serve --demo`."""
