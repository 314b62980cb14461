"""What a browser would send for a page's form, untouched."""

import re
from collections import defaultdict
from html.parser import HTMLParser


class _Inputs(HTMLParser):
    def __init__(self):
        super().__init__()
        self.values = defaultdict(list)
        # `_open` holds the values of the select or textarea that is being read.
        self._inert, self._is_other_form, self._open = 0, False, None

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        name = given.get("name")
        self._inert += tag in ("template", "noscript")
        if tag == "form":
            self._is_other_form = "form" not in given.get("class", "").split()
        if self._inert or self._is_other_form or "disabled" in given:
            return
        if tag == "input" and name:
            if given.get("type") not in ("checkbox", "radio"):
                self.values[name].append(re.sub("[\r\n]", "", given.get("value") or ""))
            elif "checked" in given:
                self.values[name].append(given.get("value", "on"))
        elif tag in ("select", "textarea"):
            self._open = self.values[name]
            self._open.append(None if tag == "select" else "")
        elif tag == "option" and self._open and (self._open[-1] is None or "selected" in given):
            self._open[-1] = given["value"]

    def handle_data(self, text):
        if self._open and self.lasttag == "textarea":
            self._open[-1] += re.sub("\r\n?|\n", "\r\n", text.removeprefix("\n"))

    def handle_endtag(self, tag):
        self._inert -= tag in ("template", "noscript")
        self._is_other_form &= tag != "form"
        if tag in ("select", "textarea"):
            self._open = None


def as_submitted(html):
    """Of a page's forms, only those of the class `form` count: not its search box or its switches."""
    parser = _Inputs()
    parser.feed(html)
    return dict(parser.values)
