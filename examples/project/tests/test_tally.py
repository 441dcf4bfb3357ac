import random
import unittest

from tally import balances, settle


class Tally(unittest.TestCase):
    def test_an_even_split(self):
        self.assertEqual(balances([("a", 900, "abc")]), {"a": 600, "b": -300, "c": -300})

    def test_no_cent_is_lost(self):
        self.assertEqual(balances([("a", 100, "bcd")]), {"a": 100, "b": -34, "c": -33, "d": -33})

    def test_nobody_to_share_with(self):
        with self.assertRaises(ValueError):
            balances([("a", 100, "")])

    def test_settling_takes_fewer_payments_than_there_are_people(self):
        dice = random.Random(1)
        owed = balances([(dice.choice("abcdef"), dice.randrange(9999), dice.sample("abcdef", 3)) for _ in range(500)])
        payments = settle(owed)
        self.assertLess(len(payments), len(owed))
        self.assertEqual(balances([(creditor, cents, [debtor]) for debtor, creditor, cents in payments]), owed)
