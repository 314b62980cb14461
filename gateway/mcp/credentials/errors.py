"""Why a backend's credential could not be had."""


class NoCredential(Exception):
    """Its message completes "cannot be reached: …". It says what to do, and names no secret or address."""

    # The fault is this caller's alone, and says nothing of the backend's health.
    is_callers = False


class NoCredentialForCaller(NoCredential):
    is_callers = True


class NeedsConsent(NoCredential):
    def __init__(self, cause: str, verb: str = "reconnect") -> None:
        super().__init__(f"{cause}, so an admin must {verb} it on the dashboard's Tools page")


class GrantRefused(NoCredential):
    """A token endpoint said no, with one of OAuth's own error codes or with none."""

    def __init__(self, status: int, error: str) -> None:
        advice = (
            ", so an admin must check its client_id, key and client_auth" if error == "invalid_client" else ""
        )
        super().__init__(f"its token endpoint answered {error or f'with status {status}'}{advice}")
        self.error = error
