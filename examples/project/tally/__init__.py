"""Splits shared expenses, and works out who pays whom."""

from collections import Counter


def balances(expenses):
    """From (payer, cents, people) triples, what each person is owed. Spare cents fall on the first people named."""
    owed = Counter()
    for payer, cents, people in expenses:
        if not people:
            raise ValueError("an expense needs someone to share it")
        share, spare = divmod(cents, len(people))
        owed[payer] += cents
        for position, person in enumerate(people):
            owed[person] -= share + (position < spare)
    return {person: cents for person, cents in owed.items() if cents}


def settle(owed):
    """Payments, as (from, to, cents), that bring every balance to zero."""
    owed, payments = dict(owed), []
    while any(owed.values()):
        debtor, creditor = min(owed, key=owed.get), max(owed, key=owed.get)
        cents = min(-owed[debtor], owed[creditor])
        owed[debtor] += cents
        owed[creditor] -= cents
        payments.append((debtor, creditor, cents))
    return payments
