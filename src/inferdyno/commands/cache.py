"""`inferdyno cache`: what converted and built models take on disk."""

from __future__ import annotations

from dataclasses import dataclass

from inferdyno.host.folders import cache_folder
from inferdyno.models.conversion import cache


@dataclass(frozen=True)
class CacheSection:
    """One kind of thing that is kept, such as `converted` models."""

    name: str
    entries: int
    size_bytes: int


@dataclass(frozen=True)
class CacheUse:
    """Entries in the cache folder, in all and by kind."""

    folder: str
    limit_bytes: int
    entries: int
    size_bytes: int
    sections: tuple[CacheSection, ...]


def cache_show() -> CacheUse:
    """What the cache holds."""
    return _summary(cache.items())


def cache_clean() -> CacheUse:
    """Empty the cache, but for entries that are being made right now. Returns what was removed."""
    cache.limit_bytes()  # A bad setting is reported before anything is removed.
    return _summary([item for item in cache.items() if cache.remove(item)])


def _summary(items: list[cache.Item]) -> CacheUse:
    sections = []
    for name in cache.SECTIONS:
        sizes = [item.size_bytes for item in items if item.section == name]
        sections.append(CacheSection(name, len(sizes), sum(sizes)))
    total = sum(section.size_bytes for section in sections)
    return CacheUse(str(cache_folder()), cache.limit_bytes(), len(items), total, tuple(sections))
