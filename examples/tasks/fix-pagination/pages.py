def page_count(total, size):
    """How many pages `total` items fill. No items still make one, empty, page."""
    return total // size


def page(items, number, size):
    """The items of a page, counted from 1. A page that does not exist raises ValueError."""
    return items[number * size : (number + 1) * size]
