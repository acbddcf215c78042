"""A way to break the product on purpose, which the checks must catch."""

import os


def unlink_before_the_receipt():
    """On the pod: a file goes as soon as its copy begins."""
    from podgate.agent.archive.store import Item

    real = Item.open

    def open_and_unlink(item):
        opened = real(item)
        if isinstance(item.source, str) and "/old/" in item.source:
            os.unlink(item.source)
        return opened

    Item.open = open_and_unlink
