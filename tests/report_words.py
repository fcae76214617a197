"""The text of a report, as a reader without scripts sees it."""

import html
import re


def words(path, section=None):
    page = path.read_text(encoding="utf-8")
    if section:
        page = re.search(f'<section id="{section}">.*?</section>', page, re.S).group()
    page = re.sub(r"<(script|style).*?</\1>|</?(bdi|strong|em|code)\b[^>]*>", "", page, flags=re.S)
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())
