"""Figures as text."""


def duration(us):
    """To three digits, in the unit that suits."""
    for unit, size in (("s", 1e6), ("ms", 1e3)):
        if us >= 0.9995 * size:
            return f"{us / size:.3g} {unit}"
    return f"{us:.3g} µs"


def table_row(*cells):
    return f"| {' | '.join(cells)} |"


def table_head(*titles):
    return f"\n{table_row(*titles)}\n{table_row(*['---'] * len(titles))}"
