"""This runs in the container, the only place where `roman` is installed."""

import roman


def spell(year: int) -> dict[str, object]:
    return {"year": year, "numeral": roman.toRoman(year)}
