"""Fills in a page's form as a browser would: what is not retyped is sent as the page had it."""

from html.parser import HTMLParser

ACME = "/tenants/acme/"


class _Form(HTMLParser):
    def __init__(self):
        super().__init__()
        self.values, self._inside, self._inert, self._open = {}, False, False, None

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "form":
            self._inside = "form" in given.get("class", "").split()
        self._inert |= tag in ("template", "noscript")
        if not self._inside or self._inert or "disabled" in given:
            return
        if tag == "option" and self._open and (self._open[-1] is None or "selected" in given):
            self._open[-1] = given["value"]
        elif tag in ("select", "textarea"):
            self._open = self.values.setdefault(given["name"], [])
            self._open.append(None if tag == "select" else "")
        elif tag == "input" and (given["type"] not in ("checkbox", "radio") or "checked" in given):
            value = given.get("value", "on" if "checked" in given else "")
            self.values.setdefault(given["name"], []).append(value)

    def handle_data(self, text):
        if self._open and self.lasttag == "textarea":
            self._open[-1] += text.removeprefix("\n").replace("\n", "\r\n")

    def handle_endtag(self, tag):
        self._inert &= tag not in ("template", "noscript")
        if tag in ("select", "textarea"):
            self._open = None


def filled(response, **typed):
    form = _Form()
    form.feed(response.text)
    assert form.values
    return form.values | typed


def send(client, response, **typed):
    return client.post(response.wsgi_request.get_full_path(), filled(response, **typed))


def submit(client, path, **typed):
    return send(client, client.get(ACME + path), **typed)


def errors(response):
    assert response.status_code == 400
    return {name: " ".join(found) for name, found in response.context["form"].errors.items()}
