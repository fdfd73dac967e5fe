"""MIG reconfiguration: rolls a layout change out node by node, and starts the recommended ones."""
