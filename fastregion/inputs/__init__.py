"""Turning what users pass into what an engine takes, or into an error that names the cause."""
