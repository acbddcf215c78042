"""The Prefect server and worker that podgate starts, and the way to any other server."""
