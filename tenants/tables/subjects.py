"""How a subject is named where its name could not be erased."""

import hmac


def subject_key(journal_key: bytes, subject: str) -> str:
    """Stands for a subject wherever its name could not be erased later. Empty without a subject."""
    return subject and hmac.digest(journal_key, f"subject {subject}".encode(), "sha256")[:16].hex()


def revocable_name(subject: str) -> str:
    """Providers and people spell an email address in any case, and a revocation must find them all."""
    return subject.lower() if "@" in subject else subject
