"""Thin Prefect tasks around the plain packages, and the gate."""
