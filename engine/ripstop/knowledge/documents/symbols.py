"""Reads the characters of Word's symbol fonts, which draw other signs than their codes stand for."""

UNKNOWN = "[symbol]"

_PICTURE_FONTS = ("wingdings", "webdings", "zapf dingbats", "zapfdingbats", "marlett", "mt extra")
_PRIVATE = range(0xF000, 0xF100)  # where Word puts a symbol font's codes
_SYMBOL = {
    **dict(enumerate(" !∀#∃%&∋()*+,-./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_", 0x20)),
    **dict(enumerate("αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}~", 0x61)),
    **dict(enumerate("€ϒ′≤/∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…", 0xA0)),  # noqa: RUF001
    **dict(enumerate("∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊⟨®©™∑", 0xC6)),  # noqa: RUF001
}


def as_drawn(text: str, font: str) -> str:
    """A sign that is not known leaves a mark, so that the figures beside it neither join nor lose their sign unseen."""
    font = font.lower()
    if text.isascii() and not font.startswith(("symbol", *_PICTURE_FONTS)):
        return text
    return "".join(_sign(character, font) for character in text)


def _sign(character: str, font: str) -> str:
    code = ord(character)
    if code < 0x100 or code in _PRIVATE:
        if font == "symbol":
            return _SYMBOL.get(code & 0xFF, UNKNOWN)
        if code in _PRIVATE or (font.startswith(_PICTURE_FONTS) and not character.isspace()):
            return UNKNOWN
    return character
