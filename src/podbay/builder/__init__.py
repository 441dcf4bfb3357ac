"""Builds templates. The host plans, caches and fetches; all unpacking and every step happens in a VM."""
