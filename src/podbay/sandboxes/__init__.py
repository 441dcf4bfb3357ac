"""Sandboxes: their lifecycle, the pool that they come from, and the commands and files in them."""
