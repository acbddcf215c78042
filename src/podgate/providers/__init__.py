"""The companies that rent GPUs out. A new one is a module with a `Provider`, and a line in `kinds.py`."""
