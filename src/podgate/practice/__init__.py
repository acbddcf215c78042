"""The demo's pods and data."""
