"""`podbay verify`: checks that an installation's guards refuse what they should.

A run prepares the `installation`, moves into an `enclosure` with no way out, and there starts `canaries` and a private
`server`. The `checks` use those through a `stage`. The `probe` makes their attempts, in guests and in a VMM's place.
"""
