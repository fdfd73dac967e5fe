"""Sources of GPU utilisation and errors: dcgm-exporter's metrics through Prometheus, or invented ones for a simulated
cluster.

Each source returns a `readings.Sample`. Nothing here imports Django or the Kubernetes client.
"""
