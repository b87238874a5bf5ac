from typing import NamedTuple


class Contact(NamedTuple):
    name: str
    email: str
