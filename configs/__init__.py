"""The files that `podgate init` starts a workspace with."""
