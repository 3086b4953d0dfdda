"""The manual's links."""

import re

from torch_support import ROOT


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    links = [
        (page, page.parent / path if path else page, anchor)
        for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
        for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8"))
    ]
    assert len(links) > 50
    broken = [link for link in links if not link[1].exists() or (link[2] and link[2] not in anchors_of(link[1]))]
    assert not broken, "\n".join(map(str, broken))
