"""What a person does to a page."""


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()
