"""Patterns say where the fields are in a path: ``'{split}/{camera}/{identity}/*'``.

``{name}``     a field: some of one folder's or file's name. Used twice, it must be the same text.
``{name:d}``   a field that is a whole number
``{name:path}`` a field of one folder or several
``{split}``    one of the usual names of a split; ``{split=val}`` after any text makes that mean val
``{a|b}``      either text
``*``          anything within one name
``**/``        any number of folders

Letter case is ignored, and the file's suffix may be left out.
"""

from __future__ import annotations

import re

from ..errors import ConfigError
from .split_names import SPLIT_FORM, split_named

MAX_WILDCARDS_IN_A_NAME = 8

_TOKEN = re.compile(r'\*\*/|\*+|\{[^{}]*\}|[^*{}]+|.')
_FIELD = re.compile(r'([A-Za-z]\w*)(:d|:path|=\w+)?', re.ASCII)
_FIELD_FORMS = {'': '[^/]+?', ':d': '-?[0-9]+', ':path': '.+?'}
_ENDS_IN_SUFFIX = re.compile(r'\.(\*|\w{2,4}|\{[\w|]+\|\w+\})$')


class Pattern:
    """A parsed pattern.

    Attributes:
        fields: The names in its braces. ``numbers`` are those with ``:d``.
        whole: The regular expression for a whole path. ``ending`` allows any folders above it.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.fields: list[str] = []
        self.numbers: list[str] = []
        self._fixed: dict[str, str] = {}
        clean = text.replace('\\', '/').strip().removeprefix('./').lstrip('/')
        clean = re.sub(r'(?<=/)$|(?<=\*\*)$', lambda end: '/*', clean).replace('//', '/')
        for name in clean.split('/'):
            if len(re.findall(r'\*+|\{\w+\}', name)) > MAX_WILDCARDS_IN_A_NAME:
                raise self._error(f'the limit is {MAX_WILDCARDS_IN_A_NAME} fields or * in a name')
        if clean.count('**') + clean.count(':path}') > 2:
            raise self._error('the limit is two of ** and :path')
        if re.search(r'(\*|\{\w+\})\{\w+\}|\{\w+\}\*', clean):
            raise self._error('a field needs some text between itself and the next field or *')
        body = ''.join(map(self._translate, _TOKEN.findall(clean)))
        if not _ENDS_IN_SUFFIX.search(clean):  # then it describes the path less any suffix
            body = rf'(?P<_bare>(?=(?:.*/)?[^./]*\Z))??{body}(?(_bare)|\.[^./]*)'
        above = '(?:[^/]*/)*?' if '/' in clean or ':path}' in clean else '(?:.*/)?'
        self.whole = re.compile(body, re.IGNORECASE)
        self.ending = re.compile(f'{above}(?P<_start>){body}', re.IGNORECASE)

    def __repr__(self) -> str:
        return f'Pattern({self.text!r})'

    def _error(self, problem: str) -> ConfigError:
        return ConfigError(
            f'Cannot read the pattern {self.text!r}: {problem}. '
            "A pattern looks like '{split}/{identity}/*'."
        )

    def _translate(self, token: str) -> str:
        if token[0] == '*':
            return '(?:[^/]+/)*?' if token == '**/' else '[^/]*?'
        if token in '{}':
            raise self._error(f'a {token} has no partner')
        if token[0] != '{':
            return re.escape(token)
        if '|' in token:
            return f'(?:{"|".join(map(re.escape, token[1:-1].split("|")))})'
        field = _FIELD.fullmatch(token[1:-1])
        if not field:
            raise self._error(f'{token} is not like {{name}}, {{name:d}} or {{this|that}}')
        name, kind = field[1], field[2] or ''
        if name in self.fields:
            if kind.startswith('=') or name in self._fixed:
                raise self._error(f'{token} is given twice')
            return f'(?P={name})'
        self.fields.append(name)
        if kind.startswith('='):
            self._fixed[name] = kind[1:]
            return ''
        if kind == ':d':
            self.numbers.append(name)
        return f'(?P<{name}>{SPLIT_FORM if name == "split" else _FIELD_FORMS[kind]})'

    def fields_of(self, found: re.Match) -> dict[str, str] | None:
        """The fields of a match of either expression. None if its split is no known one."""
        fields = {name: self._fixed.get(name) or found[name] for name in self.fields}
        if 'split' not in fields:
            return fields
        return {**fields, 'split': split} if (split := split_named(fields['split'])) else None

    def match(self, path: str) -> dict[str, str] | None:
        """The fields of a path that the whole pattern describes."""
        return self.fields_of(found) if (found := self.whole.fullmatch(path)) else None

    def search(self, path: str) -> tuple[str, dict[str, str]] | None:
        """The fewest folders above the pattern in a path, and the fields below them."""
        if (found := self.ending.fullmatch(path)) and (fields := self.fields_of(found)) is not None:
            return path[: found.start('_start')], fields
        return None
