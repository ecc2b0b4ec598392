"""The flash of a simulated drive."""

import hashlib

PAGE = 4096


class Media:
    """Sparse bytes. What was never written reads as zeros, or as keyed noise."""

    def __init__(self):
        self.pages = {}
        self.key = None

    def _page(self, number):
        if number in self.pages:
            return self.pages[number]
        if self.key is None:
            return bytes(PAGE)
        return hashlib.shake_128(f"{self.key} {number}".encode()).digest(PAGE)

    def read(self, offset, length):
        numbers = range(offset // PAGE, -(-(offset + length) // PAGE))
        return b"".join(map(self._page, numbers))[offset % PAGE :][:length]

    def write(self, offset, data):
        first, skip = divmod(offset, PAGE)
        old = self.read(first * PAGE, -(-(skip + len(data)) // PAGE) * PAGE)
        new = old[:skip] + data + old[skip + len(data) :]
        for at in range(0, len(new), PAGE):
            self.pages[first + at // PAGE] = new[at : at + PAGE]

    def erase(self, start, end):
        self.erase_where(lambda offset: start <= offset < end)

    def erase_where(self, chosen):
        self.pages = {n: p for n, p in self.pages.items() if not chosen(n * PAGE)}
