"""One id, however it is spelled; and ids that have been through a float, and so are no longer whole.

Hexadecimal ids, UUIDs among them, are common enough to be respelled a column at a time: by
``intake/keys.py`` for the service, and by ``files/ids.py`` for a report.
"""

import re
from collections.abc import Sequence
from decimal import Decimal

WHOLE_IN_A_FLOAT = 2**53
FEWEST_HEX_CHARACTERS = 24
"""Shorter ids may be hexadecimal by chance, in a scheme where case matters."""
_FLOAT = r"-?[0-9]+(?:\.0+|(?:[.,][0-9]+[eE]\+?|[eE]\+)[0-9]{1,2})"
ODD = rf"{_FLOAT}|\{{[0-9a-fA-F-]{{36}}\}}| [^\x00]*|[^\x00]* "
"""Matches the whole of each id that ``plain`` may change."""
_IS_FLOAT, _IS_ODD = re.compile(_FLOAT).fullmatch, re.compile(ODD).fullmatch
_DIGITS_OF_A_ROUNDED_ID = 5  # R writes 100000 as 1e+05, and that is exact; %g writes 1.23457e+06
_BITS_OF_PROOF = 24


def plain(written: str) -> str | None:
    """Without padding or braces, and 7 for 7.0 or 7e+00. None for a number that has lost digits."""
    if not _IS_ODD(written):
        return written
    text = written.strip(" ") or written
    if not _IS_FLOAT(text):
        return text[1:-1] if len(text) == 38 and text[0] + text[-1] == "{}" else text
    if "e" not in text.lower():
        digits = text.partition(".")[0]
        return None if 15 < len(digits) < 40 and _is_rounded(abs(int(digits))) else digits
    number = Decimal(text.replace(",", "."))
    _, figures, zeros_left_out = number.as_tuple()
    is_cut = int(zeros_left_out) > 0 and (
        "E+" in text or ("e+" in text and len(figures) >= _DIGITS_OF_A_ROUNDED_ID)
    )
    if is_cut or abs(number) >= WHOLE_IN_A_FLOAT:
        return None
    return str(int(number)) if number == int(number) else text


def _is_rounded(number: int) -> bool:
    return number >= WHOLE_IN_A_FLOAT and number in (float(number), Decimal(repr(float(number))))


def all_rounded(ids: Sequence[int]) -> bool:
    """Whether long whole numbers bear the marks of a float or a spreadsheet, beyond chance.

    Sound ids may end in zeros too, as snowflakes and clock readings do. So some id must also use the
    very last bit or digit that the rounding leaves.
    """
    beyond = [each for each in ids if each >= WHOLE_IN_A_FLOAT]
    if sum(each.bit_length() - 53 for each in beyond) >= _BITS_OF_PROOF:
        if all(each == float(each) for each in beyond):
            return any(each >> (each.bit_length() - 53) & 1 for each in beyond)
        if all(map(_is_rounded, beyond)) and max(map(_figures, beyond)) == 17:
            return True
    long = [each for each in ids if each >= 10**15]
    return (
        sum(3 * (len(str(each)) - 15) for each in long) >= _BITS_OF_PROOF and max(map(_figures, long)) == 15
    )


def _figures(number: int) -> int:
    return len(str(number).rstrip("0"))
