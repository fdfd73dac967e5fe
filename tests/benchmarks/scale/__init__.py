"""The benchmarks that `make bench` runs, and the generators of their inputs. `__main__` lists the benchmarks."""
