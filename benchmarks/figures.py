"""Numbers as the tables print them."""


def figure(value: float) -> str:
    return f"{value:,.{(value < 10) + (value < 100)}f}"


def span(values: list[float]) -> str:
    return f"{figure(min(values))} to {figure(max(values))}"
