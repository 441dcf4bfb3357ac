"""A module with a bug, for the examples to mend."""


def median(values):
    ordered = sorted(values)
    middle = len(ordered) // 2
    return ordered[middle]
