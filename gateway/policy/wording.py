"""What the English of a step gives away: failure, waiting, and the parts that change by themselves.

Each function reads a bounded part of its text, and every repeat in a pattern is short.
"""

import re

_EDGE = 500
# In a longer result, a word such as "pending" is more likely part of a document than a state.
_MAX_STATUS_REPORT = 1000


def _pattern(source: str) -> re.Pattern[str]:
    return re.compile(source, re.VERBOSE | re.ASCII)


_NO_FAILURE = _pattern(r"""
      \b(?:0|no|without)\ (?:errors?|fail\w{0,4})
    | (?:errors?|fail\w{0,4})\\?["']?\ ?[:=]\ ?(?:null|none|false|0\b|\[\]|""|'')
""")
_FAILURE = _pattern(r"""
      error | exception | traceback | \bfail | \bfatal | denied | forbidden | unauthori[sz]ed | refused
    | invalid | not[ _]found | timed\ out | cannot | can't | could\ not | couldn't | unable\ to | unknown\ \w
    | does\ not\ (?:exist|match) | not\ a\ valid | too\ many\ requests | \b(?:no|0)\ (?:such|results?|match)
    | \bno\ \w{1,20}\ found | exit(?:ed\ with)?[ _](?:code|status)\W{1,4}[1-9] | returncode\W{1,4}[1-9]
    | \A\s{0,4}(?:\{"\w{1,20}":\ ?)?\[\]\}?\s{0,4}\Z
""")

_UNDER_WAY = r"""(?:
      pending | running | queued | enqueued | waiting | processing | in[ _-]?progress | in[ _-]queue
    | provisioning | starting | initiali[sz]ing | creating | building | deploying | loading | scheduled
    | submitted | working | busy | awaiting | not[ _-]?(?:ready|started|finished|done|complete) | under\ ?way
)"""
_STATE = _pattern(rf"""
      (?:status|state|phase)\W{{1,6}}{_UNDER_WAY}
    | \b(?:done|ready|finished|completed?)\\?["']?\ ?[:=]\ ?false
    | \b(?:still|is|are)\ {_UNDER_WAY} | not\ (?:yet|ready) | \bno\ new\b | please\ wait | check\ back
""")
_REPORT_OF_WAITING = _pattern(rf"{_UNDER_WAY} | \byet\b | \bstill\b | \d\ ?% | \beta\b | \bnothing\ new")
_PAUSE = _pattern(r"\bsleep\W{1,4}\d | \b(?:wait|watch)\b(?!,) | \btail\ ")
_SAYS_IT_WAITS = _pattern(rf"""
    \bwaiting | \bwait\ (?:for|a|until|and|\d) | \bpoll | \bstill\ {_UNDER_WAY} | \bcheck\ (?:back|again\ in)
""")
_NAME_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_WAITING_TOOL = _pattern("wait | await | sleep | poll | watch")
# A tool that looks for news, or moves on by one, gives the same answer while all is well.
_REPEATABLE_TOOL = _pattern("""
      status | progress | health | heartbeat | inbox | receive | notifications | events | updates | output
    | logs | stdin | tail | scroll | press | next | advance
""")

_BOOKKEEPING = r"""
    \b(?:wall\ time|elapsed\w{0,10}|duration\w{0,10}|took|latency\w{0,4}|chunk\ id|(?:request|trace)[ _-]?id)
    \W{1,6}[\w.-]{1,64}
"""
_TIMES_AND_IDS = r"""
      \d{4}-\d\d-\d\d[t ]\d\d:\d\d | \b\d\d?:\d\d(?::\d\d)? | (?<=:\d\d)[:.,][\d.]{1,12}
    | \b1\d{9}(?:\d{3})?\b | \b\d{1,9}(?:\.\d{1,9})?\ ?(?:ms|s|secs?|seconds?)\b
    | \b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b | \b0x[0-9a-f]{6,16}\b | \b[0-9a-f]{12,64}\b
    | \breq_\w{6,64} | /tmp/[\w.-]{1,64} | \b(?:attempt|retry|try|pid)\W{1,4}\d{1,9}
"""
_ONLY_BOOKKEEPING = _pattern(_BOOKKEEPING)
_ALL_NOISE = _pattern(f"{_BOOKKEEPING} | {_TIMES_AND_IDS}")

_FILLER = _pattern("""
      an? | the | of | in | on | for | to | and | or | is | are | do | does | how | what | with | about | by
    | at | i | me | my | your? | it | this | that | please | let | again | now
""")
_STEM_LETTERS = 4


def reports_failure(result: str) -> bool:
    """An empty-handed search counts as one."""
    return _FAILURE.search(_NO_FAILURE.sub("", _edges(result))) is not None


def shows_patience(tools: list[str], action: str, text: str, result: str) -> bool:
    """Whether a step is one that a sound agent repeats, such as a poll."""
    named = {word.lower() for tool in tools for word in _NAME_WORDS.findall(tool[-_EDGE:])}
    if any(map(_WAITING_TOOL.fullmatch, named)) or _PAUSE.search(_edges(action)):
        return True
    if _SAYS_IT_WAITS.search(_edges(text)) or _STATE.search(_edges(result)):
        return True
    if reports_failure(result) and "[]" not in result[:_EDGE]:
        return False
    if any(map(_REPEATABLE_TOOL.fullmatch, named)) and "git" not in named:
        return True
    return len(result) <= _MAX_STATUS_REPORT and _REPORT_OF_WAITING.search(result.lower()) is not None


def without_bookkeeping(line: str) -> str:
    """Without what a tool's runner says about the run itself."""
    return _ONLY_BOOKKEEPING.sub("", line.lower())


def without_times_and_ids(line: str) -> str:
    return _ALL_NOISE.sub("", line.lower())


def stems_and_terms(phrase: str) -> tuple[set[str], list[str]]:
    """The starts of a phrase's plain words, and in their order the terms that are not words."""
    tokens = [token.strip("\"'.,:;!?()") for token in phrase.lower().split()]
    words = {token for token in tokens if token.replace("'", "").isalpha()}
    stems = {word[:_STEM_LETTERS] for word in words if not _FILLER.fullmatch(word)}
    return stems, [token for token in tokens if token and token not in words]


def _edges(text: str) -> str:
    return (text if len(text) <= 2 * _EDGE else f"{text[:_EDGE]}\n{text[-_EDGE:]}").lower()
