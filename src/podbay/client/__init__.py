"""The SDK. It speaks HTTP and imports nothing of the server.

Its logic is written once, as coroutines over a transport. The blocking SDK runs the same coroutines on a transport
that never suspends, so it needs no event loop and works inside one.
"""
