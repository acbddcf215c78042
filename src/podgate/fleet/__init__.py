"""Pods: how to reach them, and what state they are in."""
