"""Sources of GPU utilisation and errors: dcgm-exporter through Prometheus, or a simulated cluster's invented ones.

Each source returns a `readings.Sample`. Nothing here imports Django or the Kubernetes client.
"""
