"""The encoding of text that does not state one."""

SPREADSHEETS = ("utf_16", "cp1252", "cp932", "cp1251")
ZIP_NAMES = ("cp932", "cp850")


def encoding_of(content: bytes, others: tuple[str, ...]) -> str | None:
    """UTF-8 if it can be that, and else the likeliest of the `others`, if any fits."""
    import charset_normalizer

    # Lists of names are no prose, so nothing is ruled out for looking odd.
    matches = charset_normalizer.from_bytes(content, cp_isolation=["utf_8", *others], threshold=99)
    is_utf_8 = any("utf_8" in match.could_be_from_charset for match in matches)
    return "utf-8-sig" if is_utf_8 else next((match.encoding for match in matches), None)
