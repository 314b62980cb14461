"""An agent's steps, read from the end of its history, and whether two of them are alike.

When in doubt they are not: a missed loop costs money that a budget still caps, and a false alarm stops work.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from operator import ne
from typing import Any

import jiter
import msgspec

from gateway.llm.view import Message
from gateway.policy import wording
from gateway.policy.effort import Effort

# Past these, texts are alike only if they are equal.
MAX_COMPARED_ACTION = 4096
MAX_DIFFERING_WORDS = 8
MAX_PHRASE_WORDS = 50
# A shorter result may only acknowledge the call, and so is the same for every item of a batch.
MIN_SUBSTANTIAL_RESULT = 400

_COMMAND_ARGUMENTS = {"command", "cmd"}
_ABOUT_A_COMMAND = {"description", "explanation", "justification", "reason", "timeout", "timeout_ms"}
_NEW_EACH_TIME = {"idempotency_key", "nonce"}
# Where an agent without tool calls writes its action, after a thought that it words anew each time.
_WRITTEN_ACTION = re.compile(r"\n(?:```|Action:|<(?!think)[a-z_]+>)")
_DIGITS = re.compile(r"\d+")

_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class Step:
    """What the model said and called, and all that came back before it spoke again."""

    def __init__(self, own: Sequence[Message], answers: Sequence[Message], effort: Effort) -> None:
        self._own, self._answers, self._effort = own, answers, effort
        self._calls = [call for message in own for call in message.tool_calls]
        self.tools = sorted([call.name for call in self._calls])

    @cached_property
    def text(self) -> str:
        return "\n".join([message.text for message in self._own])

    @cached_property
    def action(self) -> str:
        """The arguments of its calls, or else the action that it wrote out."""
        if self._calls:
            return "\n".join(sorted([call.arguments for call in self._calls]))
        start = _WRITTEN_ACTION.search("\n" + self.text[:MAX_COMPARED_ACTION])
        return self.text[start.start() :] if start else self.text

    @cached_property
    def result(self) -> str:
        """An agent without tool calls gets its results as a user's messages."""
        texts = [message.text for message in self._answers if not self._calls or _is_result(message)]
        return "\n".join(sorted(texts))

    @cached_property
    def is_patient(self) -> bool:
        return wording.shows_patience(self.tools, self.action, self.text, self.result)

    @property
    def _is_brief(self) -> bool:
        return len(self.action) <= MAX_COMPARED_ACTION

    @cached_property
    def _failed(self) -> bool:
        return wording.reports_failure(self.result)

    @cached_property
    def _remarks(self) -> list[str]:
        """What a person, or the agent's own program, added to the results of tool calls."""
        return [message.text for message in self._answers if self._calls and not _is_result(message)]

    @cached_property
    def _arguments(self) -> list[tuple[str, Any]]:
        if not self._calls:
            return [("", self.action)]
        self._effort.spend(len(self.action) // 16 + 4 * len(self._calls))
        calls = [(call.name, _essentials(call.arguments)) for call in self._calls]
        return sorted(calls, key=_encode_sorted) if len(calls) > 1 else calls

    @cached_property
    def _wording(self) -> tuple[Any, set[str]]:
        self._effort.spend(len(self.action))
        words: set[str] = set()
        return _without_prose(self._arguments, words), words

    def is_like(self, other: Step) -> bool:
        """Whether both did nearly the same, with the same outcome. The cheapest tests come first."""
        length = len(self.result)
        return (
            self.tools == other.tools
            and abs(length - len(other.result)) <= 32 + length // 50
            and (self._does_the_same_as(other) or self._rewords(other))
            # The view does not show what is in a screenshot, so it may be new.
            and not any(message.attachments for message in (*self._answers, *other._answers))
            and len(self._remarks) == len(other._remarks)
            and self._differ_only_in("\n".join(self._remarks), "\n".join(other._remarks), _without_numbers)
            and self._differ_only_in(self.result, other.result, self._without_noise)
        )

    def _does_the_same_as(self, other: Step) -> bool:
        return self.action == other.action or (
            self._is_brief and other._is_brief and self._arguments == other._arguments
        )

    def _rewords(self, other: Step) -> bool:
        if self.result != other.result or not (self._is_brief and other._is_brief):
            return False
        if len(self.result) < MIN_SUBSTANTIAL_RESULT and not self._failed:
            return False
        (frame, words), (other_frame, other_words) = self._wording, other._wording
        return frame == other_frame and 2 * len(words & other_words) >= len(words | other_words)

    def _differ_only_in(self, one: str, other: str, without_noise: Callable[[str], str]) -> bool:
        if one == other:
            return True
        self._effort.spend(len(one) // 200)
        self._effort.spend((one.count("\n") + one.count("\\n")) // 8)
        # Output that is wrapped in JSON has its line breaks escaped.
        lines, other_lines = (text.replace("\\n", "\n").split("\n") for text in (one, other))
        if len(lines) != len(other_lines):
            return False
        for line, other_line in zip(lines, other_lines, strict=True):
            if line != other_line:
                length = len(line) + len(other_line)
                self._effort.spend(length // 32)
                if sum(map(ne, line.split(), other_line.split(), strict=False)) > MAX_DIFFERING_WORDS:
                    return False
                self._effort.spend(8 + length)
                if without_noise(line) != without_noise(other_line):
                    return False
        return True

    def _without_noise(self, line: str) -> str:
        # In a success, a new time or id may be the very thing that was asked for.
        return wording.without_times_and_ids(line) if self._failed else wording.without_bookkeeping(line)


def are_a_batch(like_steps: Sequence[Step], effort: Effort) -> bool:
    """Rewording shuffles a few words, where a batch brings a new one with each item."""
    effort.spend(len(like_steps) // 8)
    if all(map(like_steps[0]._does_the_same_as, like_steps)):
        return False
    wordings = [step._wording[1] for step in like_steps]
    effort.spend(sum(map(len, wordings)) // 4)
    uses = Counter(word for words in wordings for word in words)
    return 2 * sum(any(uses[word] == 1 for word in words) for words in wordings) >= len(like_steps)


def latest_steps(messages: Sequence[Any], read: Callable[[Any], Message], effort: Effort) -> Iterator[Step]:
    """The newest first. It reads no further back than it is asked to."""
    own: list[Message] = []
    answers: list[Message] = []
    for written in reversed(messages):
        effort.spend(4)
        effort.spend_on_reading(written)
        message = read(written)
        is_own = message.role == "assistant"
        # Some clients split one turn's text and calls over several messages.
        if own and not (is_own and (message.tool_calls or own[-1].tool_calls)):
            yield Step(own[::-1], answers[::-1], effort)
            own, answers = [], []
        (own if is_own else answers).append(message)
    if own:
        yield Step(own[::-1], answers[::-1], effort)


def _is_result(message: Message) -> bool:
    return bool(message.answers) or message.role in ("tool", "function")


def _essentials(arguments: str) -> Any:
    try:
        value = jiter.from_json(arguments.encode(), allow_inf_nan=False)
    except ValueError:
        return arguments
    if not isinstance(value, dict):
        return value
    incidental = _NEW_EACH_TIME | _ABOUT_A_COMMAND if _COMMAND_ARGUMENTS & value.keys() else _NEW_EACH_TIME
    return {name: member for name, member in value.items() if name not in incidental}


def _without_prose(value: Any, words: set[str]) -> Any:
    """Moves the words of each phrase into `words`. Its numbers, paths and other exact terms stay."""
    if isinstance(value, dict):
        return {name: _without_prose(member, words) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [_without_prose(member, words) for member in value]
    if not isinstance(value, str) or not 2 <= value.count(" ") < MAX_PHRASE_WORDS:
        return value
    stems, terms = wording.stems_and_terms(value)
    words |= stems
    return terms


def _without_numbers(line: str) -> str:
    return _DIGITS.sub("0", line)
