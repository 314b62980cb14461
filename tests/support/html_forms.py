"""What a browser would send for a page's form, untouched."""

import re
from collections import defaultdict
from html.parser import HTMLParser


class _Inputs(HTMLParser):
    def __init__(self):
        super().__init__()
        self.values = defaultdict(list)
        self._inert, self._select, self._textarea = 0, None, None

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        name = attributes.get("name")
        self._inert += tag in ("template", "noscript")
        if self._inert:
            return
        if tag == "input" and name:
            if attributes.get("type") not in ("checkbox", "radio"):
                self.values[name].append(re.sub("[\r\n]", "", attributes.get("value") or ""))
            elif "checked" in attributes:
                self.values[name].append(attributes.get("value", "on"))
        elif tag == "select":
            self._select = name
        elif tag == "option" and ("selected" in attributes or self._select not in self.values):
            self.values[self._select] = [attributes["value"]]
        elif tag == "textarea":
            self._textarea = name
            self.values[name] = [""]

    def handle_data(self, text):
        if self._textarea:
            self.values[self._textarea][0] += text

    def handle_endtag(self, tag):
        self._inert -= tag in ("template", "noscript")
        if tag == "textarea" and self._textarea:
            (text,) = self.values[self._textarea]
            self.values[self._textarea] = [re.sub("\r\n?|\n", "\r\n", text.removeprefix("\n"))]
            self._textarea = None


def as_submitted(html):
    parser = _Inputs()
    parser.feed(html)
    return dict(parser.values)
