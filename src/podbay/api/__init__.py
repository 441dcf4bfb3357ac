"""The HTTP API. It translates between HTTP and the core, and does nothing more."""
