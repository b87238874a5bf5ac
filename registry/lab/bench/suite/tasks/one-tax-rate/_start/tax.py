"""Amounts are whole cents, rounded down."""


def tax_on(net: int) -> int:
    return net // 5


def gross_of(net: int) -> int:
    return net * 120 // 100


def net_of(gross: int) -> int:
    return gross * 5 // 6
