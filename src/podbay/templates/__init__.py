"""Templates: root file systems, and the booted machines saved from them."""
