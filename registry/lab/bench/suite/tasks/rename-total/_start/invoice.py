import cart


def lines(prices: list[int]) -> dict[str, int]:
    return {"subtotal": cart.subtotal(prices), "total": cart.total(prices, 5)}
