"""The words that tell reading from changing, in descriptions and in the names of tools."""

READING = frozenset(
    """analyse analyze answer browse calculate check compare compute convert count describe diff display examine explain
    explore fetch find get give grep info inspect know list log look lookup monitor query read report retrieve return
    review search see show status summarise summarize tell translate tree view watch""".split()  # noqa: SIM905
)
DELETING = frozenset(
    "cancel clear delete destroy discard drop erase prune purge remove revoke rm truncate wipe".split()  # noqa: SIM905
)
# These are mostly verbs, so they need no object: "read and write".
PLAIN_WRITING = frozenset(
    """alter append create delete destroy erase execute insert manage modify organise organize overwrite publish remove
    rename replace rewrite save send submit undo unstage write""".split()  # noqa: SIM905
)
WRITING = PLAIN_WRITING | frozenset(
    """add apply approve archive assign book buy change charge checkout close commit copy deploy edit email exec fix
    init install invite kill make mark merge move notify order patch pay post push put rebase record refund reply reset
    restart restore revert run schedule sell set stage start stop store switch sync toggle transfer trigger update
    upload upsert credit debit deposit reimburse settle wire withdraw""".split()  # noqa: SIM905
)
# A tool that takes work back is chosen only where that is asked for.
UNDOING = frozenset({"reset", "restore", "revert", "undo", "unstage"})


def base_form(word: str, verbs: frozenset[str]) -> str | None:
    """The verb of which `word` is a present form: "copies" and "copying", but not "copied"."""
    stem = word.removesuffix("ing")
    forms = [
        word,
        word.removesuffix("s"),
        word.removesuffix("es"),
        word.removesuffix("ies") + "y" * word.endswith("ies"),
    ]
    forms += [stem, f"{stem}e", stem[:-1] if stem[-2:-1] == stem[-1:] else stem] if stem != word else []
    return next((form for form in forms if form in verbs), None)
