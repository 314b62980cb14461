"""What the wording of a step gives away: failure, waiting, and the parts that change by themselves.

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
      error | \berr\b | exception | traceback | \bfail | \bfatal | denied | forbidden | unauthori[sz]ed
    | refused | invalid | not[ _]found | timed\ out | cannot | can't | could\ not | couldn't | unable\ to
    | does\ not\ (?:exist|match) | not\ a\ valid | too\ many\ requests | \b(?:no|0)\ (?:such|results?|match)
    | \bno\ \w{1,20}\ found | exit(?:ed\ with)?[ _](?:code|status)\W{1,4}[1-9] | returncode\W{1,4}[1-9]
""")
_EMPTY = _pattern(r"""\A\s{0,4}(?:\[\]|\{\}|null|none|false)?\s{0,4}\Z | ["']:\ ?(?:\[\]|null|none)""")

_UNDER_WAY = r"""(?:
      pend(?:ing|i?ente) | running | queued | waiting | processing | in[ _-]?(?:progress|queue) | under\ ?way
    | provisioning | starting | initiali[sz]ing | creating | building | deploying | loading | scheduled
    | submitted | working(?!\ (?:tree|dir)) | busy | not[ _-]?(?:ready|started|finished|done|complete)
    | en\ (?:cours|attente|curso|proceso) | ausstehend | in\ bearbeitung | 处理中 | 等待 | 処理中
)"""
# Services name their passing states freely, so any state in any script counts but the few that are final.
_FINAL = r"(?:ok|succe|done|complete|finished|closed|fail|error|cancel|reject|denied|not.found|true|false)"
_STATE = _pattern(rf"""
      (?:status|state|phase|stage)(?:\\?["']?\ ?[:=]|>)\W{{0,4}}(?!{_FINAL})[a-z\x80-\U0010ffff]
    | \b(?:done|ready|finished|completed?)\\?["']?\ ?[:=]\ ?false
    | \b(?:still|is|are)\ {_UNDER_WAY} | not\ (?:yet|ready) | \bno\ (?:new|unread)\b | please\ wait
    | check\ back
""")
_REPORT_OF_WAITING = _pattern(rf"""
    {_UNDER_WAY} | \b(?:yet|still|eta|202|later|soon|shortly|unchanged)\b | \d\ ?% | \bnothing\ new
    | (?:status|state)\\?":\ ?[1-9]\d?\b | \bis\ being\b | \A\W{{0,2}}\w{{3,20}}ing\W{{0,4}}\Z
""")
_PAUSE = _pattern(r"\bsleep\W{1,4}\d | \b(?:wait|watch)\b(?!,) | \btail\ ")
_SAYS_IT_WAITS = _pattern(rf"""
      \bwaiting | \bwait\ (?:for|a|until|and|\d) | \bpoll | \bstill\ {_UNDER_WAY} | \byet\b(?!\ a[gn])
    | \bcheck(?:ing)?\ (?:back|again\ (?:in|shortly|soon))
""")
_NAME_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_WAITING_TOOL = _pattern(r"\b(?:wait|await|sleep|poll|watch|pause|delay)\b")
_SEARCHING_TOOL = _pattern(r"\b(?:search|find|grep|glob|query|lookup|sql)\b")
# What looks for news, or moves on by one, gives the same answer while all is well.
_REPEATABLE_TOOL = _pattern(r"""\b(?:
      check | (?<!git\ )status | progress | health | heartbeat | ping | inbox | receive | notifications
    | events | updates | output | logs | stdin | tail | scroll | press | next | advance | move | step
    | up | down
)\b""")
_STATUS_COMMAND = _pattern(r"""\b(?:
      (?<!git\ )status(?!\\?":) | [sq](?:queue|stat) | ps | pgrep | dig | ping | logs | kubectl\ get
    | gh\ (?:run|pr\ checks)
)\b""")

_BOOKKEEPING = r"""
      \b(?:wall\ time|duration_seconds|took|(?:chunk|request|trace)[ _-]?id)\W{1,6}[\w.-]{1,64}
    | \bpassed\ in\ [\d.]{1,12}s
"""
_TIMES_AND_IDS = r"""
      \d{4}-\d\d-\d\d[t ][\d:._]{5,20} | \b\d\d?:\d\d[\d:.,]{0,13} | \b1\d{9}(?:\d{3})?\b
    | \b\d{1,9}(?:\.\d{1,9})?\ ?(?:ms|s|secs?|seconds?)\b
    | \b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b | \b0x[0-9a-f]{6,16}\b | \b[0-9a-f]{12,64}\b
    | \b(?:elapsed|duration|latency)\w{0,10}\W{1,6}[\d.]{1,20}
    | \breq_\w{6,64} | /tmp/[\w.-]{1,64} | \b(?:attempt|retry|try|pid)\W{1,4}\d{1,9}
"""
_ONLY_BOOKKEEPING = _pattern(_BOOKKEEPING)
_ALL_NOISE = _pattern(f"{_BOOKKEEPING} | {_TIMES_AND_IDS}")

_FILLER = _pattern("""
      an? | the | of | in | on | for | to | and | or | is | are | do | does | how | what | with | about | by
    | at | i | me | my | your? | it | this | that | please | let | again | now
""")
_ENDING = re.compile(r"(?<=\w{3})(?:ing|e?s|ed|e)\Z")


def reports_failure(result: str) -> bool:
    """A search that says it found nothing counts as one."""
    return _FAILURE.search(_NO_FAILURE.sub("", _edges(result))) is not None


def shows_patience(tools: list[str], action: str, text: str, result: str) -> bool:
    """Whether a step is one that a sound agent repeats, such as a poll."""
    names = " ".join(_NAME_WORDS.findall(" ".join(tools)[:_EDGE])).lower()
    action, outcome = _edges(action), _edges(result)
    if _WAITING_TOOL.search(names) or _PAUSE.search(action) or _SAYS_IT_WAITS.search(_edges(text)):
        return True
    if _STATE.search(outcome):
        return True
    if reports_failure(result):
        return False
    if _REPEATABLE_TOOL.search(names) or _STATUS_COMMAND.search(action):
        return True
    if len(result) > _MAX_STATUS_REPORT:
        return False
    # Nothing has come yet, unless it was a search, or a command that has no output.
    is_awaited = result and _EMPTY.search(outcome) and not _SEARCHING_TOOL.search(names)
    return bool(is_awaited or _REPORT_OF_WAITING.search(outcome))


def without_bookkeeping(line: str) -> str:
    """Without what a tool's runner says about the run itself."""
    return _ONLY_BOOKKEEPING.sub("", line.lower())


def without_times_and_ids(line: str) -> str:
    return _ALL_NOISE.sub("", line.lower())


def stems_and_terms(phrase: str) -> tuple[set[str], list[str]]:
    """The stems of a phrase's plain words, and in their order the terms that are not words."""
    tokens = [token.strip("\"'.,:;!?()") for token in phrase.lower().split()]
    words = {token for token in tokens if token.replace("'", "").isalpha()}
    stems = {_ENDING.sub("", word) for word in words if not _FILLER.fullmatch(word)}
    return stems, [token for token in tokens if token and token not in words]


def _edges(text: str) -> str:
    return (text if len(text) <= 2 * _EDGE else f"{text[:_EDGE]}\n{text[-_EDGE:]}").lower()
