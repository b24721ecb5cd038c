"""The address guard: which network addresses a built-in tool may connect to."""

import socket
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from ripstop.errors import NotDone, UsageError

_PRIVATE = ("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "::1/128", "fc00::/7")
# Clouds hand out credentials at these, and at link-local addresses. Only a network that is listed opens them.
_METADATA = frozenset(map(ip_address, ("100.100.100.200", "168.63.129.16", "fd00:ec2::254", "fd20:ce::254")))
_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Tunnels and special ranges, which some releases of Python call global.
_SPECIAL = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "2001::/23", "2002::/16", "3fff::/20")))


def resolve(host: str, port: int) -> list[str]:
    return list(dict.fromkeys(str(found[4][0]) for found in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)))


class AddressGuard:
    """Lets through public addresses, and either the usual private networks (True) or those that are listed."""

    def __init__(self, allow_private: bool | Sequence[str], what: str) -> None:
        self._listed = not isinstance(allow_private, bool)
        networks = (_PRIVATE if allow_private else ()) if isinstance(allow_private, bool) else allow_private
        try:
            self._networks = [ip_network(each, strict=False) for each in networks]
        except ValueError as error:
            raise UsageError(f'{what} must be True or networks such as "10.1.0.0/16": {error}.') from None

    def allows(self, text: str) -> bool:
        address = _destination(ip_address(text))
        if address in _METADATA and not self._listed:
            return False
        return any(address in network for network in self._networks) or _is_public(address)

    def addresses(self, host: str, port: int) -> list[str]:
        """Where `host` is. Connect to these and not to the name, whose next lookup may give another answer."""
        try:
            found = resolve(host, port)
        except (OSError, UnicodeError) as error:
            raise NotDone(f"The address of {host} cannot be found: {error}.") from None
        if refused := [each for each in found if not self.allows(each)]:
            raise NotDone(
                f"{host} is at {refused[0]}, which is not a public address. To allow it, list it in allow_private=."
            )
        return found


def _destination(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """The IPv4 address that an IPv6 one stands for, if it does."""
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        return IPv4Address(address.packed[-4:])
    return address


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    if address in _METADATA or address.is_multicast or any(address in network for network in _SPECIAL):
        return False
    return address.is_global and (address.version == 4 or address in _GLOBAL_UNICAST)
