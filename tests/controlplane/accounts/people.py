"""What people do in a browser, with Django's client."""

import hmac
import re
import time
from base64 import b32decode

from django.test import Client

from tenants.actions.editing import editing
from tenants.actions.members import save_member
from tenants.models import User
from tenants.roles import COMMAND_LINE

PASSWORD = "correct horse battery"
CHOSEN = {"password1": PASSWORD, "password2": PASSWORD}


def who(client):
    """The address that this browser is signed in as."""
    page = client.get("/accounts/")
    return page.context["user"].email if page.status_code == 200 else None


def sign_in(email, password=PASSWORD):
    client = Client()
    client.post("/accounts/login/", {"login": email, "password": password})
    return client


def link_in(text):
    return re.search(r"http://\S+\?token=[\w&=]+", text)[0]


def invite(client, email, role="member", tenant="acme", **more):
    return link_in(
        client.post(f"/tenants/{tenant}/members/invite/", {"email": email, "role": role, **more}).text
    )


def join(link):
    client = Client()
    client.post(link, CHOSEN)
    return client


def set_role(tenant, name, role, read_content=None):
    with editing(COMMAND_LINE, tenant) as edit:
        return save_member(edit, email=f"{name}@example.com", role=role, read_content=read_content)


def account(name):
    return User.objects.get(email=f"{name}@example.com")


def code_for(secret):
    """RFC 6238."""
    digest = hmac.digest(b32decode(secret), int(time.time() // 30).to_bytes(8), "sha1")
    start = digest[-1] & 15
    return f"{(int.from_bytes(digest[start : start + 4]) & 0x7FFFFFFF) % 1_000_000:06}"


def add_authenticator(client):
    """Returns its secret and the recovery codes."""
    secret = client.get("/accounts/authenticator/add/").context["form"].secret
    page = client.post("/accounts/authenticator/add/", {"code": code_for(secret)}, follow=True)
    return secret, page.context["unused_codes"]
