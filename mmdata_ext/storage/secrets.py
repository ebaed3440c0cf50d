"""Keep credentials out of what is printed, dumped or saved."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ..errors import URL_LOGIN, URL_QUERY, with_bare_urls

HIDDEN = '***'

_OPTION_GROUPS = ('backend_args', 'storage_options', 'file_client_args')
_SECRET_OPTION = re.compile(
    r'(^|_)(p?key|key_id|secret|token|passw(or)?d|passphrase|username|credentials?|auth|'
    r'authorization|headers|cookies?|connection_string|SSECustomerKey)$',
    re.IGNORECASE,
)
_SHORTEST_IN_TEXT = 6


def split_url(url: str) -> tuple[str, str, str]:
    """The bare URL, its ``user:password``, and the query that signs an HTTP address."""
    login, query = URL_LOGIN.search(url), URL_QUERY.match(url)
    return with_bare_urls(url), login[0][:-1] if login else '', query[2] if query else ''


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(part)


def _is_secret(name: Any, value: Any) -> bool:
    return _SECRET_OPTION.search(str(name)) is not None and value not in (None, 'anon', True, False)


def _secrets(value: Any, in_options: bool = False) -> Iterator[str]:
    if isinstance(value, str):
        _, login, query = split_url(value)
        yield from (*login.split(':', 1), query)
    elif isinstance(value, Mapping):
        for name, part in value.items():
            if in_options and _is_secret(name, part):
                yield from _texts(part)
            else:
                yield from _secrets(part, in_options or _holds_options(name))
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _secrets(part, in_options)


def _holds_options(name: Any) -> bool:
    return str(name).endswith(_OPTION_GROUPS)


def hide_secrets(text: str, config: Any = None) -> str:
    """``text`` without the credentials that ``config`` holds, or that its own URLs do."""
    return _hide(text, _known_secrets(config))


def _known_secrets(config: Any) -> list[str]:
    found = {secret for secret in _secrets(config) if len(secret) >= _SHORTEST_IN_TEXT}
    return sorted(found, key=len, reverse=True)


def _hide(text: str, secrets: list[str]) -> str:
    text = with_bare_urls(text)
    for secret in secrets:
        # Whole words only, so that the user "images" does not spoil "my_images".
        text = re.sub(rf'(?<![\w/]){re.escape(secret)}(?![\w/])', HIDDEN, text)
    return text


def without_secrets(config: Any) -> Any:
    """A copy of nested dicts and lists that is safe to log, dump or save.

    Keys, tokens and passwords are removed from every ``backend_args``, so that a saved config
    takes them from the environment. URLs lose their logins and signatures. Where one of these
    values stands elsewhere, as in a variable at the top of the config, it becomes ``***``.
    """
    secrets = _known_secrets(config)

    def clean(value: Any, in_options: bool) -> Any:
        if isinstance(value, str):
            return _hide(value, secrets)
        if isinstance(value, Mapping):
            return {
                name: clean(part, in_options or _holds_options(name))
                for name, part in value.items()
                if not (in_options and _is_secret(name, part))
            }
        if type(value) in (list, tuple):
            return type(value)(clean(part, in_options) for part in value)
        return value

    return clean(config, False)
