"""Runs on the pod, under any Python from 3.8, with the standard library alone."""
