import unittest

from stats import median


class Median(unittest.TestCase):
    def test_an_odd_count(self):
        self.assertEqual(median([9, 1, 2]), 2)

    def test_an_even_count(self):
        self.assertEqual(median([9, 1, 2, 4]), 3)
