"""Bring a pod's code, venv and secrets in line: first a plan, then exactly that plan."""
