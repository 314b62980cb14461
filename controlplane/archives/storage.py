"""One run's hold on an archive, and the short transactions in which it stores what it has built."""

from datetime import timedelta
from enum import IntEnum
from typing import Any

import msgspec
from django.db import transaction
from django.db.models import F, QuerySet
from django.utils import timezone

from controlplane.archives.tables import Archive, ArchivePart
from controlplane.archives.zip_format import Member
from gateway.journal.ids import new_id

CLAIM = timedelta(seconds=30)
PART_BYTES = 512 * 1024
MAX_BYTES = 2 * 1024**3
_PARTS_DELETED_AT_ONCE = 8


class Section(IntEnum):
    """These grow side by side, and are read one after the other."""

    FILES = 0
    MANIFEST = 1
    DIRECTORY = 2


class Checkpoint(msgspec.Struct):
    manifest: Member
    # The sessions up to this id are in.
    last_id: str = ""
    files: int = 0
    parts: int = 0
    sizes: list[int] = msgspec.field(default_factory=lambda: [0] * len(Section))


class ClaimLost(Exception):
    """The archive was deleted, or another run has taken it over."""


class TooLarge(Exception):
    pass


def claim_next() -> Archive | None:
    """The archive that has waited longest, so that several take turns."""
    now = timezone.now()
    free = Archive.unscoped.filter(state=Archive.State.BUILDING, claimed_until__lte=now)
    if not (key := free.order_by("claimed_until").values_list("pk", flat=True).first()):
        return None
    builder = new_id()
    free.filter(pk=key).update(builder=builder, claimed_until=now + CLAIM, tries=F("tries") + 1)
    return Archive.unscoped.filter(pk=key, builder=builder).select_related("tenant").first()


def delete_some(parts: QuerySet[ArchivePart]) -> bool:
    """False once none is left."""
    keys = list(parts.values_list("pk", flat=True)[:_PARTS_DELETED_AT_ONCE])
    return bool(keys and ArchivePart.unscoped.filter(pk__in=keys).only("pk").delete())


class Store:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._waiting = {section: bytearray() for section in Section}
        saved = bytes(archive.checkpoint)
        self.at = (
            msgspec.json.decode(saved, type=Checkpoint)
            if saved
            else Checkpoint(Member("manifest.json", archive.requested_at))
        )

    def drop_unsaved(self) -> None:
        """Remove what a run that died wrote after its last checkpoint."""
        unsaved = ArchivePart.unscoped.filter(
            archive=self._archive, section__in=list(Section), number__gte=self.at.parts
        )
        while unsaved.exists():
            with transaction.atomic():
                self.update()
                delete_some(unsaved)

    def add(self, section: Section, data: bytes) -> None:
        self.at.sizes[section] += len(data)
        if sum(self.at.sizes) > MAX_BYTES:
            raise TooLarge
        self._waiting[section] += data
        while len(self._waiting[section]) >= PART_BYTES:
            with transaction.atomic():
                self.update()
                self._write(section)

    def save(self, **fields: Any) -> None:
        """Store what waits, together with the checkpoint that counts it."""
        with transaction.atomic():
            self.update()
            for section in Section:
                if self._waiting[section]:
                    self._write(section)
            self.update(checkpoint=msgspec.json.encode(self.at), size=sum(self.at.sizes), tries=0, **fields)

    def update(self, **fields: Any) -> None:
        """Also renews the claim, and locks it until the transaction ends."""
        own = Archive.unscoped.filter(pk=self._archive.pk, builder=self._archive.builder)
        if not own.update(**{"claimed_until": timezone.now() + CLAIM} | fields):
            raise ClaimLost

    def _write(self, section: Section) -> None:
        data = bytes(self._waiting[section][:PART_BYTES])
        ArchivePart.unscoped.create(archive=self._archive, section=section, number=self.at.parts, data=data)
        del self._waiting[section][:PART_BYTES]
        self.at.parts += 1
