"""A file's ids, by the rules of ``parsing/ids.py``."""

import polars as pl

from calibwatch.parsing.ids import FEWEST_HEX_CHARACTERS, ODD, all_rounded, plain

_WHOLE_IN_32_BITS = 2**24
_LONG_IDS_LOOKED_AT = 1000


def respelled(ids: pl.Series) -> pl.Series:
    """One text for all the spellings of an id. What is sent stays as written: a store may hold it so."""
    ids = _plain(ids).fill_null(ids)
    lengths = ids.str.len_bytes()
    if (
        not (lengths == 32).any()
        and not ids.filter(lengths >= FEWEST_HEX_CHARACTERS).str.contains("[A-F]").any()
    ):
        return ids
    id = pl.first()
    is_hex = id.str.contains(rf"^[0-9a-fA-F-]{{{FEWEST_HEX_CHARACTERS},}}$")
    is_bare_uuid = id.str.contains(r"^[0-9a-fA-F]{32}$")
    parts = (id.str.slice(start, length) for start, length in ((0, 8), (8, 4), (12, 4), (16, 4), (20, 12)))
    spelled = pl.when(is_bare_uuid).then(pl.concat_str(parts, separator="-")).otherwise(id)
    return ids.to_frame().select(pl.when(is_hex).then(spelled.str.to_lowercase()).otherwise(id)).to_series()


def has_lost_digits(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.Float32:
        return cells.fill_nan(None).abs() >= _WHOLE_IN_32_BITS
    if cells.dtype != pl.String and not cells.dtype.is_float():
        return pl.repeat(False, len(cells), eager=True)
    texts = cells.cast(pl.String)
    return _plain(texts).is_null() & texts.is_not_null()


def look_rounded(ids: pl.Series) -> bool:
    """For ids written out in full, which give themselves away only together."""
    long = ids.filter(ids.str.len_bytes().is_between(16, 40)).head(_LONG_IDS_LOOKED_AT)
    return all_rounded([abs(int(each)) for each in long.filter(long.str.contains(r"^-?[0-9]+$")).unique()])


def _plain(ids: pl.Series) -> pl.Series:
    odd = ids.str.contains(f"^(?:{ODD})$").arg_true()
    if not len(odd):
        return ids
    return ids.clone().scatter(odd, pl.Series(map(plain, ids.gather(odd).to_list()), dtype=pl.String))
