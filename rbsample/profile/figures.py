"""Numbers and long texts as a sentence gives them."""


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def whole_percent(part: float, whole: float) -> str:
    share = 100 * part / whole if whole else 0
    return "-" if not part else "<1%" if share < 0.5 else f"{share:.0f}%"


def size(amount: int) -> str:
    """Bytes to three digits, in the units of `top` and `ps`."""
    power = next((power for power in range(4) if abs(amount) < 999.5 * 1024**power), 4)
    digits = f"{amount / 1024**power:#.3g}".rstrip(".") if power else str(amount)
    return f"{digits} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def shortened(text: str, most: int) -> str:
    """Keeps both ends: a query's tables and conditions come after its list of columns."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"


def duration(ns: int) -> str:
    seconds = ns / 1e9
    if seconds < 0.9995:
        return f"{seconds * 1000:.3g} ms"
    if seconds < 600:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.3g} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
