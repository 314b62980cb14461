"""Why the journal did not take an entry."""


class JournalError(Exception):
    pass


class Stale(JournalError):
    """The tenant's configuration changed after the decision was made."""


class Busy(JournalError):
    """Another transaction holds the session or the ledgers. The entry can be tried again."""


class Held(JournalError):
    """Only other calls' holds keep this call out of a budget."""

    def __init__(self, account_key: str) -> None:
        super().__init__(account_key)
        self.account_key = account_key


class Quarantined(JournalError):
    """The session's stored evidence failed its check, so nothing more is added to it or signed."""

    def __init__(self, session_id: str) -> None:
        super().__init__(f"Session {session_id} is quarantined: its stored evidence was altered or lost.")
        self.session_id = session_id


class Unavailable(JournalError):
    """The database cannot take the entry now."""


class Overloaded(Unavailable):
    """Too much is already waiting for the database."""


class Rejected(Unavailable):
    """The database answers, but failed on this entry."""

    def __init__(self, cause: str, *, may_pass: bool) -> None:
        super().__init__(cause)
        # The fault lies with the moment, such as a full disk or a lock, and not with the entry.
        self.may_pass = may_pass


class LeaseLost(JournalError):
    """This worker's lease ran out, so the reconciler may settle its calls, and it starts no attempt."""
