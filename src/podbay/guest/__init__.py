"""The agent: process 1 of every guest. It imports only the standard library, `podbay.wire` and `podbay.linux`."""
