"""The server process: its lock, its socket and its background work."""
