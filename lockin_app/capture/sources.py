"""The pages that a capture was given, and the other version of each."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from lockin_kit.errors import LockinError
from lockin_kit.files import digest, file_digest, is_hidden


@dataclass(frozen=True)
class Page:
    name: str  # goes into the dataset, so it holds no password, query or folder of this machine
    address: str
    older: str | None = None  # the address of its other version
    root: Path | None = None  # the folder that it was found in


def content_digests(pages: Sequence[Page]) -> dict[Page, str]:
    """What tells each page from another of its name: its whole address, or its file and the site around that."""

    @cache
    def of_site(root: Path) -> str:
        files = [path for path in sorted(root.rglob("*")) if path.suffix.lower() in (".html", ".htm", ".css", ".js")]
        return digest([file_digest(path) for path in files if path.is_file()])

    def of_page(page: Page) -> str:
        parts = urlsplit(page.address)
        file = Path(url2pathname(parts.path))
        if parts.scheme != "file" or not file.is_file():
            return digest(page.address)
        return digest([file_digest(file), parts.query, parts.fragment, page.root and of_site(page.root)])

    return {page: of_page(page) for page in pages}


def _named_address(address: str) -> Page:
    parts = urlsplit(address)
    name = Path(parts.path).name if parts.scheme == "file" else parts.netloc.rpartition("@")[2] + parts.path
    return Page(name, address)


def _pages(source: str) -> dict[str, Page]:
    """A source's pages, by their path inside it."""
    if source.lower().startswith(("http://", "https://", "file:")):
        try:
            return {"": _named_address(source)}
        except ValueError as error:
            raise LockinError(f"{source} is not an address: {error}.") from None
    path = Path(source).resolve()
    if not path.exists():
        raise LockinError(f"{source} is neither a file nor a folder. An address starts with http:// or https://.")
    if path.is_file():
        return {"": Page(f"{path.parent.name}/{path.name}", path.as_uri())}
    found = {}
    for file in sorted(path.rglob("*")):
        inside = file.relative_to(path)
        is_a_dependency = {"node_modules", "bower_components"} & set(inside.parts)
        if file.suffix.lower() in (".html", ".htm") and not is_a_dependency and not is_hidden(inside):
            found[inside.as_posix()] = Page(f"{path.name}/{inside.as_posix()}", file.as_uri(), root=path)
    if not found:
        raise LockinError(f"{source} holds no HTML file.")
    return found


def find_pages(sources: Sequence[str], before: Sequence[str] = ()) -> list[Page]:
    """The n-th of `before` is the other version of the n-th source. In folders, pages pair by their paths."""
    if len(before) > len(sources):
        raise LockinError("--before names more versions than there are sources. The first belongs to the first.")
    pages: dict[str, Page] = {}
    names: Counter[str] = Counter()
    for index, source in enumerate(sources):
        own = _pages(source)
        older = _pages(before[index]) if index < len(before) else {}
        if older and not older.keys() & own.keys():
            raise LockinError(
                f"--before {before[index]} shares no page with {source}. "
                "Give two addresses, two files, or two folders with the same paths inside."
            )
        for path, page in own.items():
            if page.address in pages:
                continue
            names[page.name] += 1
            name = page.name if names[page.name] == 1 else f"{page.name} ({names[page.name]})"
            pages[page.address] = replace(page, name=name, older=older[path].address if path in older else None)
    return list(pages.values())
