"""Finds email and IP addresses."""

import ipaddress
import re
from collections.abc import Iterator

from ripstop.guards.cues import words_before

# Scripts that are written without spaces are left out: an address would swallow the sentence around it.
LETTERS = "A-Za-z\u00c0-\u052f\u1e00-\u1eff"
_LONGEST_MAILBOX = 64
_DOMAIN = re.compile(rf"(?:@|%40)(?:[{LETTERS}0-9-]{{1,63}}+\.){{1,8}}(xn--[a-z0-9-]{{1,59}}|[{LETTERS}]{{2,24}})")
_MAILBOX_BACKWARDS = re.compile(rf"[{LETTERS}0-9_.%+'-]*[{LETTERS}0-9_]")
_NOT_A_DOMAIN = re.compile(r"png|jpe?g|gif|svg|webp|js|css|json|tgz|service|socket|timer|slice|target")

_IPV4 = re.compile(r"(?<![0-9A-Za-z_])(?<![0-9]\.)[0-9]{1,3}(?:\.[0-9]{1,3}){3}(?![0-9A-Za-z_+~]|\.[0-9a-z])")
_VERSION_BEFORE = re.compile(r"(?:[A-Z][A-Za-z]+/|[=~<>]=|[a-z]-|(?<![\w:.])[0-9]:)\Z")
_REVISION = re.compile(r"-(?![0-9]{1,3}\.[0-9]{1,3}\.[0-9])[0-9a-z]")
_VERSION_CUE = re.compile(
    r"\b(v|ver|versions?|release[ds]?|build|firmware|rev|revision|section|clause|oid"
    r"|(up|down)grad\w+|updated?|install\w*|amd 64|arm 64)( (is|to|from|\d+))*$"
    r"|\b((up|down)grad|bump)\w*( [a-z]+){1,2} (to|from)(( \d+)+ to)?$"
)
_NETWORK_CUE = re.compile(
    r"\b(ips?|ipv|inet|addr|address(es)?|host|client|server|nameserver|remote|peer|dns|ping|gateway|proxy|https?"
    r"|src|dst|from|at|forwarded|connect\w*|block\w*)( \w+){0,2}( \d+)*$"
)
_IPV6 = re.compile(
    r"(?<![0-9A-Za-z_])(?:[0-9A-Fa-f]{0,4}:){2,7}(?:[0-9]{1,3}(?:\.[0-9]{1,3}){3}|[0-9A-Fa-f]{1,4}|(?<=::))"
    r"(?![0-9A-Za-z_])"
)


def emails(text: str) -> Iterator[tuple[int, int]]:
    # From each @ backwards, since trying every word as a mailbox takes quadratic time.
    taken = 0
    for domain in _DOMAIN.finditer(text):
        at = domain.start()
        mailbox = _MAILBOX_BACKWARDS.match(text[max(taken, at - _LONGEST_MAILBOX) : at][::-1])
        if mailbox and mailbox[0] != "tig" and not _NOT_A_DOMAIN.fullmatch(domain[1]):  # git@host is a remote
            taken = domain.end()
            yield at - mailbox.end(), taken


def ipv4s(text: str) -> Iterator[tuple[int, int]]:
    for found in _IPV4.finditer(text):
        if _identifies_a_host(found[0]) and not _is_version(text, found):
            yield found.span()


def ipv6s(text: str) -> Iterator[tuple[int, int]]:
    for found in _IPV6.finditer(text):
        groups = [group for group in found[0].split(":") if group]
        # Not a slice such as [1::2], a name such as Face::add, or the bytes of a fingerprint.
        plausible = len(groups) > 1 and max(map(len, groups)) > 3 and any(map(str.isdigit, found[0]))
        if plausible and (len(groups) > 2 or found[0][0] in "2fF:") and _identifies_a_host(found[0]):
            yield found.span()


def _identifies_a_host(text: str) -> bool:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    return not (address.is_loopback or text.startswith(("0.", "255.")))


def _is_version(text: str, found: re.Match[str]) -> bool:
    start, words = found.start(), words_before(text, found.start())
    if _VERSION_BEFORE.search(text, max(0, start - 16), start) or _VERSION_CUE.search(words):
        return True
    major, minor = map(int, found[0].split(".")[:2])
    if major < 100 and _REVISION.match(text, found.end()):
        return True
    return major < 10 and minor < 30 and not _NETWORK_CUE.search(words)
