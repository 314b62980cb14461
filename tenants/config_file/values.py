"""Reads a node as the type that its field wants."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Context, Decimal
from typing import Any

from tenants.actions.editing import suggestion
from tenants.config_file.findings import Findings, Place
from tenants.config_file.yaml_tree import Node
from tenants.policies.reading import Mistake
from tenants.policies.scalars import FLAGS, Bare, Written

_AMOUNT = re.compile(r"\+?([0-9]{1,30}(\.[0-9]{0,30})?|\.[0-9]{1,30})([eE][-+]?[0-9]{1,3})?")
_EXACT = Context(prec=60)
_SECRET_KEY = re.compile(r"(api.?|client.?)?(key|token|secret|password)(?![\w-])", re.IGNORECASE)
_FIRST_WORD = re.compile(r"[\w-]{0,24}")


@dataclass(frozen=True, slots=True)
class Value:
    """A node and the path to it. A reading that fails notes the mistake and returns an empty value.

    Values are never quoted back: any of them could be a key that was pasted in the wrong place.
    """

    node: Node
    path: str
    findings: Findings

    @property
    def place(self) -> Place:
        return Place(self.node.line, self.node.column, self.path)

    @property
    def is_given(self) -> bool:
        return self.node.value is not None

    def __getitem__(self, key: str) -> Value:
        """The value under a key. A missing one is placed at the mapping that lacks it."""
        pairs = self.node.value
        if isinstance(pairs, dict) and key in pairs:
            return self._child(pairs[key][1], key)
        return self._child(Node(None, self.node.line, self.node.column), key)

    def at(self, *path: str | int) -> Value:
        """The value at the end of some keys and indexes."""
        value = self
        for step in path:
            items = value.node.value
            if isinstance(step, int) and isinstance(items, list):
                value = Value(items[step], f"{value.path}[{step}]", self.findings)
            else:
                value = value[str(step)]
        return value

    def spec_mistake(self, mistake: Mistake) -> None:
        if mistake.known_keys is None:
            self.at(*mistake.path).mistake(mistake.message)
        else:
            self.at(*mistake.path[:-1])._refuse_key(str(mistake.path[-1]), mistake.known_keys)

    def mistake(self, message: str) -> None:
        self.findings.mistake(self.place, message)

    def warn(self, message: str) -> None:
        self.findings.warn(self.place, message)

    def check_keys(self, required: Sequence[str], optional: Sequence[str], *, ignoring: str = "") -> None:
        """Expect a mapping of these keys. Keys that start with `ignoring` may hold anything."""
        pairs = self.node.value
        if not isinstance(pairs, dict):
            self.mistake(f"Expected keys and values, such as {{{': …, '.join(required)}: …}}.")
            return
        known = [*required, *optional]
        hints = ""
        for key in pairs:
            if key not in known and not (ignoring and key.startswith(ignoring)):
                hints += self._refuse_key(key, known)
        for key in required:
            if key in pairs and not self[key].is_given:
                self[key].mistake("This needs a value. To use null as a name, put it in quotes.")
            # A misspelt key is one mistake, not two.
            elif key not in pairs and f'Did you mean "{key}"' not in hints:
                self.mistake(f'Add "{key}", which is required.')

    def items(self) -> list[Value]:
        if isinstance(self.node.value, list):
            return [
                Value(node, f"{self.path}[{index}]", self.findings)
                for index, node in enumerate(self.node.value)
            ]
        if self.is_given:
            self.mistake('Expected a list. Start each item with "- ", or put the items in [brackets].')
        return []

    def text(self) -> str:
        text = self.node.value
        if not isinstance(text, str):
            if self.is_given:
                self.mistake("Expected a single value, not a list or mapping.")
            return ""
        if "\0" in text:
            # PostgreSQL refuses even to look such a name up.
            self.mistake("Use no control characters.")
            return ""
        if "${" in text:
            self.warn("Variables are not expanded: this is taken as written.")
        return text.strip()

    def flag(self) -> bool:
        text = self.node.value
        if isinstance(text, str) and text.lower() in FLAGS:
            return FLAGS[text.lower()]
        if self.is_given:
            self.mistake("Use true or false.")
        return False

    def amount(self) -> Decimal:
        text = self.node.value
        if isinstance(text, str) and _AMOUNT.fullmatch(text):
            return Decimal(text).normalize(_EXACT)
        self.mistake("Use a number of 0 or more, with a point for decimals and no currency, such as 0.15.")
        return Decimal(0)

    def _refuse_key(self, key: str, known: Sequence[str]) -> str:
        assert isinstance(self.node.value, dict)
        key_node, message = self.node.value[key][0], _unknown_key(key, known)
        self.findings.mistake(Place(key_node.line, key_node.column, self.path), message)
        return message

    def _child(self, node: Node, key: str) -> Value:
        return Value(node, f"{self.path}.{key}" if self.path else key, self.findings)


def written(node: Node) -> Any:
    """As lists, dicts and text, for a spec to read."""
    if isinstance(node.value, dict):
        return {key: written(item) for key, (_, item) in node.value.items()}
    if isinstance(node.value, list):
        return list(map(written, node.value))
    if node.value is None:
        return None
    return Bare(node.value) if node.is_bare else Written(node.value)


def _unknown_key(key: str, known: Sequence[str]) -> str:
    if _SECRET_KEY.match(key):
        return (
            "Keep keys out of this file. Put the key in an environment variable, "
            "and name that in the backend's api_key_env, such as api_key_env: OPENAI_API_KEY."
        )
    if key.isdecimal():
        return "This number stands where a key belongs. Write decimals with a point, such as 0.15."
    # Only the first word: without a space after the colon, YAML takes the value for part of the key.
    word = _FIRST_WORD.findall(key)[0]
    if word in known:
        return f'Did you mean "{word}"? Follow it with a colon and a space.'
    return f'There is no key "{word}" here. {suggestion(word.lower(), known)}'
