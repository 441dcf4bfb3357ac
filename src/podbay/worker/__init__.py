"""Performs a build's steps. It runs only inside a build's VM, with the kit's Python and tools."""
