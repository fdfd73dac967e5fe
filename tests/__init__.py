"""The test suite.

`portal`, `scheduling` and `tenants` mirror the packages of the same names. `end_to_end` tests the product as a whole,
and `benchmarks` measures it. Shared code lives in `support`: no module imports a test module or a conftest.
"""
