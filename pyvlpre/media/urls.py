"""URLs in messages and logs, where their passwords and signed queries must not appear."""

import re

_URL = re.compile(r"(?P<scheme>[a-zA-Z][\w+.:-]+://?)(?P<rest>.*)", re.DOTALL)  # a Path has one "/"
_HOST = re.compile(r"(\[[^\]]*\]|[^:@/?#]*)(:\d*)?([/?#]|$)")
_NAME_AND_PASSWORD = re.compile(r"^[^/?#\[]*:[^?#]*@")
_LOGIN_OR_QUERY = re.compile(r"(?<=://)[^\s/]*@|\?\S+")


def public_name(text: str) -> str:
    """A URL without its login, query and fragment. Any other text stays as it is."""
    if not (found := _URL.fullmatch(text.lstrip())):
        return text
    rest = _NAME_AND_PASSWORD.sub("", found["rest"])
    while not _HOST.match(rest) and "@" in rest:  # a password may hold any character
        rest = rest.partition("@")[2]
    return found["scheme"] + re.split(r"[?#]", rest)[0]


def without_secrets(message: object) -> str:
    """For a text of somebody else's, which may quote a URL or only its path and query."""
    return _LOGIN_OR_QUERY.sub("", str(message))
