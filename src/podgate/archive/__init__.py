"""Retiring, restoring, uploading and verifying, as the controller plans and records them."""
