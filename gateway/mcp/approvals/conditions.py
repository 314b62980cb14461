"""Which approval policies want a decision on a call. No I/O."""

import operator
import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from gateway.policy.argument_values import amount_at, word_at
from gateway.policy.names import REMEMBERED_NAMES
from tenants.patterns import Names
from tenants.policies.approval import Approval, Condition
from tenants.policies.selection import Policy, Rules

_COMPARISONS = {"above": operator.gt, "at_least": operator.ge, "below": operator.lt, "at_most": operator.le}
# Flags and whole numbers. A tool may take "yes" for true, or "07" for 7.
_PLAIN_FORMS = (re.compile("true|false", re.IGNORECASE), re.compile("0|-?[1-9][0-9]*"))

# Whether a condition holds for some arguments, or None if that cannot be told. It notes what it read.
_Test = Callable[[Any, dict[str, str]], bool | None]


class ApprovalRule:
    def __init__(self, policy: Policy[Approval]) -> None:
        self.policy = policy
        self.tools = Names(policy.spec.tools, loose=True)
        self._tests = list(map(_test_of, policy.spec.when))
        self._combine = all if policy.spec.match == "all" else any

    def covers(self, arguments: Any, values: dict[str, str]) -> bool:
        """Adds the amounts that it tested to `values`."""
        results = [test(arguments, values) for test in self._tests]
        return not results or None in results or self._combine(results)


def rules_for(rules: Rules, tool: str) -> Sequence[ApprovalRule]:
    by_tool = rules.compiled(_prepare)
    return by_tool(tool) if by_tool else ()


def _prepare(rules: Rules) -> Callable[[str], Sequence[ApprovalRule]] | None:
    if not (prepared := list(map(ApprovalRule, rules.of(Approval)))):
        return None
    return lru_cache(REMEMBERED_NAMES)(lambda tool: [rule for rule in prepared if tool in rule.tools])


def _test_of(condition: Condition) -> _Test:
    for name, compare in _COMPARISONS.items():
        if (bound := getattr(condition, name)) is not None:
            return partial(_test_amount, condition.argument, compare, bound)
    # Another spelling must not get a call round the approver, so it counts as listed only for one_of.
    is_listed = condition.one_of is not None
    words = Names(condition.one_of or condition.not_one_of or (), loose=is_listed)
    forms = [form for form in _PLAIN_FORMS if all(map(form.fullmatch, condition.one_of or [""]))]
    return partial(_test_word, condition.argument, words, is_listed, forms)


def _test_amount(
    path: str, compare: Callable[[Any, Any], bool], bound: Any, arguments: Any, values: dict[str, str]
) -> bool | None:
    if (amount := amount_at(arguments, path)) is None:
        return None
    values[path] = f"{amount:f}"
    return compare(amount, bound)


def _test_word(
    path: str,
    words: Names,
    is_listed: bool,
    forms: Sequence[re.Pattern[str]],
    arguments: Any,
    _: dict[str, str],
) -> bool | None:
    """A word may be content, so no event holds it."""
    word = word_at(arguments, path)
    if word is None or not all(form.fullmatch(word) for form in forms):
        return None
    return (word in words) == is_listed
