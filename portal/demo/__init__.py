"""The demo of `fairway serve --demo`: a simulated fleet with teams, two weeks of history and jobs that keep arriving.

`scenario` declares it and `build` creates it. Only `fairway serve` imports this package.
"""
