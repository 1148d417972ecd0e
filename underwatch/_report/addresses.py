"""The addresses of the sandbox's fake network. They are ours, and say nothing of a sample."""

from ipaddress import IPv4Address, IPv4Network, ip_address

GUEST, GATEWAY = IPv4Address("10.0.2.15"), IPv4Address("10.0.2.1")
_LOCAL = IPv4Network("10.0.2.0/24")
# Reserved for benchmarks, so that an address in a report is never somebody's.
_ANSWERS = IPv4Network("198.18.0.0/15")
FIRST_ANSWER = _ANSWERS[1]


def is_made_up(text: str) -> bool:
    """Whether a text is one of these addresses."""
    try:
        address = ip_address(text.removeprefix("::ffff:"))
    except ValueError:
        return False
    return address in _LOCAL or address in _ANSWERS
