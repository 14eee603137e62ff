"""MkDocs hooks that let one set of pages be read both in the repository and as a site.

The navigation follows docs/index.md, so a strict build fails on a page that the index lacks. A link
that leads out of docs/ gets a page of the site that shows its file or folder.
"""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

DOCS, COPIES = "docs/", "repository/"
_HEADING = re.compile(r"(?P<level>##+) (?P<title>.+)")
_ENTRY = re.compile(r"(?:\| |- )\[(?P<title>[^]]+)\]\((?P<page>[^)]+)\)")
_LINK = re.compile(r"(?s:^```.*?^```)|`[^`\n]+`|\]\((?P<path>[^)#:\s]+)(?P<anchor>#[^)]*)?\)", re.M)
"""Code matches too, with no path, so that what looks like a link inside it is left alone."""

_sources: dict[str, str] = {}
"""The path in the repository of each page, by its path in the site."""


def on_config(config: MkDocsConfig) -> None:
    """Each heading of the index is a section, and each row that starts with a link is a page."""
    sections: list[list[Any]] = [[{"Home": "index.md"}]]
    for line in Path(config.docs_dir, "index.md").read_text().splitlines():
        if heading := _HEADING.fullmatch(line):
            depth = len(heading["level"]) - 1
            sections[depth:] = [[]]
            sections[depth - 1].append({heading["title"]: sections[depth]})
        elif entry := _ENTRY.match(line):
            page = _page_of(_resolve(f"{DOCS}index.md", entry["page"]))
            sections[-1].append({entry["title"]: page})
    config.nav = sections[0]


def on_files(files: Files, config: MkDocsConfig) -> None:
    root = Path(config.docs_dir).parent
    _sources.clear()
    _sources.update({it.src_uri: DOCS + it.src_uri for it in files.documentation_pages()})
    unread = list(files.documentation_pages())
    while unread:
        file = unread.pop()
        for path in _linked(_sources[file.src_uri], file.content_string):
            page = _page_of(path)
            is_outside = not path.startswith((DOCS, "../"))
            if is_outside and page not in _sources and (root / path).exists():
                _sources[page] = f"{path}/" if (root / path).is_dir() else path
                content, unlisted = _content(root, path), InclusionLevel.NOT_IN_NAV
                unread.append(File.generated(config, page, content=content, inclusion=unlisted))
                files.append(unread[-1])


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    """A link whose file is missing leads to no page, and MkDocs reports that."""
    here = page.file.src_uri

    def moved(link: re.Match[str]) -> str:
        if not link["path"]:
            return link[0]
        there = _page_of(_resolve(_sources[here], link["path"]))
        return (
            f"]({posixpath.relpath(there, posixpath.dirname(here) or '.')}{link['anchor'] or ''})"
        )

    return _LINK.sub(moved, markdown)


def _resolve(source: str, link: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(source), link))


def _linked(source: str, markdown: str) -> Iterator[str]:
    return (_resolve(source, link["path"]) for link in _LINK.finditer(markdown) if link["path"])


def _page_of(path: str) -> str:
    """MkDocs would hide a name that starts with a dot, such as .github."""
    if path.startswith(DOCS):
        return path.removeprefix(DOCS)
    return f"{COPIES}{path.removesuffix('.md')}.md".replace("/.", "/_")


def _content(root: Path, path: str) -> str:
    source = root / path
    if source.is_dir():
        names = sorted(it.name for it in source.iterdir() if not it.name.startswith((".", "__")))
        body = "".join(f"- [`{name}`]({name})\n" for name in names)
    elif source.suffix == ".md":
        return source.read_text()
    else:
        body = f"``````{source.suffix[1:] or 'text'}\n{source.read_text().rstrip()}\n``````\n"
    return f"# `{path}`\n\n{body}"
