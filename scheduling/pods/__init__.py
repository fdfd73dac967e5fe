"""Pod templates as plain data: building one in layers, and reading what it asks of a node and of its namespace.

It may import the engine's types and the parts of `tenants` that need no Django. It imports neither Django nor a
Kubernetes client, so the portal, the control cycle and the backends share it.
"""

from typing import Any

Manifest = dict[str, Any]
