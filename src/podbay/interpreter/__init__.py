"""The code interpreter. It runs only in guests, on the template's own Python, and imports nothing else of Podbay's."""
