def subtotal(prices: list[int]) -> int:
    return sum(prices)


def total(prices: list[int], discount: int = 0) -> int:
    return subtotal(prices) - discount


def total_weight(grams: list[int]) -> int:
    return sum(grams)
