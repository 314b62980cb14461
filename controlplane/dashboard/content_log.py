"""The page that says who has read prompts and replies."""

from typing import Any

from controlplane.dashboard.filters import ContentReadFilter
from controlplane.dashboard.lists import FilteredList
from controlplane.dashboard.paging import Page
from gateway.models import Session
from tenants.roles import Permission


class ContentLog(FilteredList):
    permission = Permission.READ_EVIDENCE
    template = "dashboard/content_reads.html"
    filter = ContentReadFilter

    def context(self, page: Page) -> dict[str, Any]:
        ids = {read.session_id for read in page.rows}
        # By key alone, which the log took from this tenant: SQLite would otherwise prefer the tenant's index.
        sessions = Session.unscoped.only("name", "name_key").in_bulk(ids - {None})
        return {"reads": [(read, sessions.get(read.session_id)) for read in page.rows]}
