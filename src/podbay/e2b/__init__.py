"""E2B's protocols, translated to Podbay's core."""
