"""Reads pages as a person would."""

import html
import re

from django.utils.html import strip_tags


def page_of(session, rest=""):
    return f"/tenants/{session.tenant.slug}/sessions/{session.id}/{rest}"


def words(response):
    assert response.status_code == 200
    return " ".join(html.unescape(strip_tags(response.text)).split())


def link(response, label):
    found = re.search(rf'href="([^"]*)"[^>]*>{label}<', response.text)
    return found and html.unescape(found[1])
