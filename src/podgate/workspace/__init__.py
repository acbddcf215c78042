"""The folder that holds podgate.yaml: finding it, reading it and writing a new one."""
