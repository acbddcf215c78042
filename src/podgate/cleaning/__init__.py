"""Removing what podgate itself has left, on pods and in archives."""
