"""Gets each of `init`'s answers from its flag, or else from the terminal."""

import getpass
import sys
from collections.abc import Callable
from dataclasses import dataclass

from django.core.exceptions import ValidationError
from django.core.management.base import CommandError, OutputWrapper


@dataclass(frozen=True)
class Questions:
    output: OutputWrapper
    # Whether to ask even what has a default.
    guided: bool

    @property
    def has_terminal(self) -> bool:
        return sys.stdin.isatty()

    def answer(
        self,
        flag: str,
        given: str | None,
        prompt: str,
        check: Callable[[str], object],
        *,
        default: str | None = None,
        hidden: bool = False,
    ) -> str:
        """An answer that passes `check`, which raises ValidationError. A person may try again."""
        if given is None and self.has_terminal and (default is None or self.guided):
            return self._ask(f"{prompt} [{default}]: " if default else f"{prompt}: ", check, default, hidden)
        answer = default if given is None else given.strip()
        if answer is None:
            raise CommandError(
                f"Pass {flag}: there is no terminal to ask on. It answers: {prompt}.", returncode=2
            )
        try:
            check(answer)
        except ValidationError as error:
            raise CommandError(f"{flag}: {' '.join(error.messages)}", returncode=2) from None
        return answer

    def _ask(self, prompt: str, check: Callable[[str], object], default: str | None, hidden: bool) -> str:
        while True:
            try:
                answer = (getpass.getpass(prompt) if hidden else self._read(prompt)).strip() or default or ""
                check(answer)
            except EOFError:
                self.output.write("")
                raise CommandError("The input ended. Nothing was changed.") from None
            except ValidationError as error:
                self.output.write(" ".join(error.messages))
            else:
                return answer

    def _read(self, prompt: str) -> str:
        # input() would prompt on stdout, which holds only the result.
        self.output.write(prompt, ending="")
        self.output.flush()
        return input()
