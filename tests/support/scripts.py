"""Loom scripts that are written out in a test."""

from ripstop.loom.bundle import Bundle
from ripstop.loom.script import FORMAT
from ripstop.loom.syntax.parser import tidy


def bundle_of(text: str, entry: str = "main.loom") -> Bundle:
    """The bundle of a script that needs no other file."""
    return Bundle(entry=entry, files={entry: tidy(text)}, prompts="prompts", unreadable={}, format=FORMAT)
