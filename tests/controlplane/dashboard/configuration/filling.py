"""Fills in a page's form as a browser would: what is not retyped is sent as the page had it."""

from tests.support.html_forms import as_submitted

ACME = "/tenants/acme/"


def send(client, response, **typed):
    shown = as_submitted(response.text)
    assert shown
    return client.post(response.wsgi_request.get_full_path(), shown | typed)


def submit(client, path, **typed):
    return send(client, client.get(ACME + path), **typed)


def errors(response):
    assert response.status_code == 400
    return {name: " ".join(found) for name, found in response.context["form"].errors.items()}
