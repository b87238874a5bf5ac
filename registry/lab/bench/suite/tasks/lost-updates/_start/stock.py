Stock = dict[str, list[int]]


def with_item(stock: Stock, name: str) -> Stock:
    return stock | {name: []}


def with_batch(stock: Stock, name: str, size: int) -> Stock:
    copy = dict(stock)
    copy[name].append(size)
    return copy


def without(stock: Stock, name: str) -> Stock:
    copy = dict(stock)
    del copy[name]
    return copy


def all_batches(first: list[int], second: list[int]) -> list[int]:
    batches = first
    batches += second
    return batches


def largest(batches: list[int]) -> int:
    batches = sorted(batches)
    return batches.pop()
