import re
import socket

import pytest
from django.core.exceptions import ValidationError
from django.test import Client
from django.utils import timezone

from controlplane.accounts.links import create_sign_in_link
from tenants.actions import invitations
from tenants.actions.users import change_user
from tenants.invitations import Invitation
from tenants.models import Change, Member, RestKey, User
from tenants.roles import COMMAND_LINE
from tests.controlplane.accounts.people import (
    CHOSEN,
    account,
    add_authenticator,
    invite,
    join,
    link_in,
    set_role,
    sign_in,
    who,
)
from tests.controlplane.accounts.test_links import print_link

NEW = "new@example.com"


def test_a_copied_link_makes_one_member_once(owner, acme, client):
    link = invite(owner, "New@Example.com", "auditor", read_content="False")
    stored = str([*Invitation.unscoped.values(), *Change.unscoped.values()])
    listing = owner.get("/tenants/acme/members/").text
    assert NEW in listing
    assert link.split("=")[1] not in stored + listing
    assert client.get(link)["Referrer-Policy"] == "strict-origin"
    assert "too short" in client.post(link, {"password1": "x", "password2": "x"}).text

    assert who(join(link)) == who(sign_in(NEW)) == NEW
    member = Member.of(acme).get(user__email=NEW)
    assert (member.role, member.read_content, member.user.is_confirmed) == ("auditor", False, False)
    assert Change.of(acme).get(kind="member", name=NEW).actor == "invitation from owner@example.com"
    assert client.post(link, CHOSEN).status_code == 410


def test_a_link_never_opens_an_existing_account(owner, outsider, acme):
    link = invite(owner, "outsider@example.com")
    for browser in (Client(), owner):
        assert browser.post(link, CHOSEN).url.startswith("/accounts/login/?next=/accounts/invitation/")
        assert who(browser) is None
    assert not account("outsider").has_usable_password()
    assert outsider.get("/tenants/acme/members/leave/").status_code == 404
    assert outsider.post(link).url == "/tenants/acme/"
    assert outsider.get("/tenants/acme/members/leave/").status_code == 200


def test_only_a_mailed_link_shows_whether_its_address_has_an_account(owner, rest, rival, client, request):
    def pages(email):
        link = invite(owner, email)
        texts = client.get(link).text + client.post(link, {"password1": "x", "password2": "x"}).text
        assert client.post(link, {"sign_in": ""}).url.startswith("/accounts/login/?next=")
        return re.sub(r'value="\w{64}"|token(=|%3D)\w+', "", texts.replace(email, ""))

    assert pages("outsider@example.com") == pages(NEW)
    mails = request.getfixturevalue("mail_server")
    rest.post("invitations/", {"email": "outsider@example.com", "role": "member"})
    page = client.get(link_in(mails[0].body)).text
    assert ("This address has an account" in page, "password1" in page) == (True, False)


def test_an_account_made_meanwhile_is_not_opened_either(owner, rival):
    found = invitations.find_invitation(invite(owner, NEW).split("=")[1])
    set_role(rival, "new", "owner")
    with pytest.raises(invitations.Lapsed):
        invitations.accept_invitation(found, User(email=NEW, password="chosen"))


def test_claiming_an_address_wins_nothing_that_is_later_granted_to_it(signed_in, rival, rest_as, rest):
    claimant = join(invite(signed_in("admin"), NEW))
    theirs = rest_as("owner", of=rival, at="rival")
    refusal = theirs.post("members/", {"email": NEW, "role": "admin"})
    assert (refusal.status_code, "copied invitation link" in refusal.text) == (400, True)
    assert rest.patch(f"members/{NEW}/", {"role": "owner"}).status_code == 400
    assert rest.patch(f"members/{NEW}/", {"role": "admin"}).json()["confirmed"] is False
    with pytest.raises(ValidationError, match="copied invitation link"):
        change_user(COMMAND_LINE, account("new"), is_active=True, is_operator=True)

    rightful = Client()
    rightful.post(create_sign_in_link(account("new"), "http://testserver"))
    assert (who(rightful), who(claimant), who(sign_in(NEW))) == (NEW, None, None)
    assert theirs.post("members/", {"email": NEW, "role": "admin"}).status_code == 201
    assert rest.patch(f"members/{NEW}/", {"role": "owner"}).status_code == 200


def test_an_admin_cannot_claim_the_address_of_a_named_approver(rest, rest_as, rival, request):
    admin, known = rest_as("admin"), "outsider@example.com"
    policy = f"{{name: p, kind: approval, tools: ['*'], approvers: [New@example.com, {known}]}}"
    assert rest.post("config/apply/", {"file": f"{{tenant: acme, policies: [{policy}]}}"}).status_code == 200
    offer = {"email": NEW, "role": "approver"}
    assert "as an approver" in admin.post("invitations/", offer).json()["error"]["fields"]["email"][0]
    assert (
        admin.post("invitations/", offer | {"email": known}).json()
        == admin.post("invitations/", offer).json()
    )
    assert rest.post("invitations/", offer).status_code == 201
    request.getfixturevalue("mail_server")
    assert admin.post("invitations/", offer).json()["mailed"]


def test_a_claimants_second_factor_keeps_the_account_unconfirmed_until_a_reset(owner, outsider, client):
    claimant = join(invite(owner, NEW))
    add_authenticator(claimant)
    assert client.post(print_link("--email", NEW)).url == "/accounts/login/second-factor/"
    assert not account("new").is_confirmed
    # Another tenant's own link still reaches it.
    assert claimant.post(invite(outsider, NEW, tenant="rival")).url == "/tenants/rival/"

    client.post(print_link("--email", NEW, "--reset"))
    assert (who(client), who(claimant), account("new").is_confirmed) == (NEW, None, True)


def test_an_invitation_lapses(signed_in, acme, rest_as, client):
    admin, rest = signed_in("admin"), rest_as("admin")
    endings = [
        lambda: Invitation.unscoped.update(expires_at=timezone.now()),
        lambda: admin.post(f"/tenants/acme/members/invitations/{Invitation.unscoped.get().pk}/remove/"),
        lambda: invite(admin, NEW),
        lambda: set_role(acme, "admin", "admin", read_content=False),
        lambda: set_role(acme, "admin", "auditor"),
        lambda: (set_role(acme, "new", "member"), rest.delete(f"members/{NEW}/")),
        lambda: User.objects.filter(email="admin@example.com").update(is_active=False),
    ]
    for number, end in enumerate(endings):
        set_role(acme, "admin", "admin")
        link = invite(admin, NEW, "auditor")
        assert client.get(link).status_code == 200
        end()
        assert client.post(link, CHOSEN).status_code == 410, number

    link = rest.post("invitations/", {"email": NEW, "role": "member"}).json()["link"]
    found = invitations.find_invitation(link.split("=")[1])
    RestKey.unscoped.update(retired_at=timezone.now())
    with pytest.raises(invitations.Lapsed):
        invitations.accept_invitation(found, account("new"))


def test_invitations_over_rest(rest, rest_as, monkeypatch):
    admin = rest_as("admin")
    made = rest.post("invitations/", {"email": NEW, "role": "owner"}).json()
    assert made.pop("link")
    assert admin.get("invitations/?email=NEW@example.com").json()["results"] == [made]
    assert admin.delete(f"invitations/{made['id']}/").status_code == 403
    assert admin.post("members/", {"email": NEW, "role": "member"}).status_code == 403
    for email, role, status in [
        ("other@example.com", "owner", 403),
        (NEW, "member", 403),
        ("auditor@example.com", "member", 409),
        ("no address", "member", 400),
    ]:
        assert admin.post("invitations/", {"email": email, "role": role}).status_code == status

    monkeypatch.setattr(invitations, "MAX_INVITATIONS", 1)
    another = {"email": "other@example.com", "role": "member"}
    assert "at most 1 open" in admin.post("invitations/", another).text
    Invitation.unscoped.update(expires_at=timezone.now())
    assert admin.delete(f"invitations/{admin.post('invitations/', another).json()['id']}/").status_code == 204
    assert not Invitation.unscoped.exists()


def test_a_mailed_link_is_hidden_from_its_inviter_and_confirms_the_address(rest, mail_server, settings):
    made = rest.post("invitations/", {"email": NEW, "role": "member"}).json()
    assert (made["link"], made["mailed"], mail_server[0].to) == (None, True, [NEW])
    assert who(join(link_in(mail_server[0].body))) == NEW
    assert account("new").is_confirmed

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        settings.MAILERS = {"default": {"OPTIONS": {"host": "127.0.0.1", "port": closed.getsockname()[1]}}}
        join(rest.post("invitations/", {"email": "late@example.com", "role": "member"}).json()["link"])
    assert not account("late").is_confirmed
