"""The programs around the broker: its command line, and the launcher of a local cluster. Not on the reading path."""
