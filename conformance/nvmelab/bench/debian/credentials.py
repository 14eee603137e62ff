"""The user names and passwords in the addresses of mirrors and proxies."""

import os
import re
from urllib.parse import quote, unquote_to_bytes

_ADDRESS = re.compile(r"(?P<scheme>[\w+.-]+://)?(?P<login>.*)@(?P<rest>.*)", re.DOTALL)
_LOGIN_IN_TEXT = re.compile(r"([\w+.-]+://)?\S*@")


def encoded(address: str) -> str:
    """The address with all before its last @ percent-encoded, whether or not it was already.

    A program then cannot take a part of the password for a host or a path, and print it.
    """
    if not (found := _ADDRESS.fullmatch(address)):
        return address
    parts = (unquote_to_bytes(os.fsencode(part)) for part in found["login"].split(":", 1))
    login = ":".join(quote(part, safe="") for part in parts)
    return f"{found['scheme'] or 'http://'}{login}@{found['rest']}"


def removed(text: str) -> str:
    """The text without the user name and password of any `encoded` address in it."""
    return _LOGIN_IN_TEXT.sub(r"\1", text)
