from contact import Contact


def read(line: str) -> Contact:
    name, email = map(str.strip, line.split(","))
    return Contact(name, email)
