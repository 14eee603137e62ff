"""`nvmelab cache`: the QEMU, kernels and root that guests use, and the lock that pins them."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

from nvmelab.bench import cache, inventory, kernels, packages, rootfs, transfer
from nvmelab.bench.debian import PinnedEntry, lock, pinned
from nvmelab.errors import LabError
from nvmelab.report import files
from nvmelab.report.drift import differences, words
from nvmelab.report.text import counted, one_line

USUAL_DAYS = 30
_HEADLINES = ("qemu-system-x86", "linux-image-")
"""The packages whose versions stand for their entries."""


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION")
    parser.set_defaults(action=_list)

    def add(name: str, action: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        subparser = actions.add_parser(name, help=action.__doc__, description=action.__doc__)
        subparser.set_defaults(action=action)
        return subparser

    add("list", _list)
    fetch, pin, refresh = add("fetch", _fetch), add("lock", _lock), add("refresh", _refresh)
    prune, export, import_ = add("prune", _prune), add("export", _export), add("import", _import)
    for each in (fetch, export):
        each.add_argument(
            "--kernel",
            default=kernels.DEFAULT_KERNEL,
            help=f"{kernels.CHOICES}; several, with commas (default: {kernels.DEFAULT_KERNEL})",
        )
    for each in (fetch, export, pin):
        each.add_argument(
            "--package",
            action="append",
            default=[],
            metavar="NAME",
            help="also cover the guest that has this Debian package, as for shell; repeatable",
        )
    refresh.add_argument(
        "sets",
        nargs="*",
        metavar="SET",
        help="a set of packages in the lock, such as qemu or linux-latest (default: all)",
    )
    age = prune.add_mutually_exclusive_group()
    age.add_argument(
        "--days",
        type=int,
        default=USUAL_DAYS,
        metavar="N",
        help=f"keep what has been used in the last N days (default: {USUAL_DAYS})",
    )
    age.add_argument("--all", action="store_true", help="also remove what the lock calls for")
    prune.add_argument("--dry-run", action="store_true", help="only say what would be removed")
    export.add_argument("file", type=Path, metavar="FILE", help="the ZIP file to write")
    export.add_argument("--all", action="store_true", help="add every other entry of the cache")
    import_.add_argument("file", type=Path, metavar="FILE", help="a file from `cache export`")


def main(options: argparse.Namespace) -> int:
    options.action(options)
    return 0


def _list(options: argparse.Namespace) -> None:
    """Show each entry with its size, its last use and what it holds."""
    items = inventory.items()
    sizes = [cache.bytes_under(item.path) for item in items]
    rows = [("ENTRY", "SIZE", "LAST USED", "NOTES")]
    for item, size in zip(items, sizes, strict=True):
        used = "in use" if item.in_use() else time.strftime("%Y-%m-%d", time.localtime(item.used))
        rows.append((one_line(item.name), _megabytes(size), used, _notes(item)))
    width = max(len(row[0]) for row in rows)
    for name, size_text, used, notes in rows if items else ():
        print(f"{name:<{width}}  {size_text:>8}  {used:<10}  {notes}".rstrip())
    print(one_line(f"{cache.root()} holds {_megabytes(sum(sizes))}."))
    print(one_line(f"The lock is {lock.project_file() or 'the one in the package'}."))


def _notes(item: inventory.Item) -> str:
    if item.is_unfinished:
        return "unfinished"
    try:
        actual, expected = pinned.versions_in(item.path)
    except LabError:
        return "damaged"
    notes = [actual[name] for name in actual if name.startswith(_HEADLINES)]
    notes = notes or ([counted(len(actual), "package")] if actual else [])
    if item.wanted:
        notes.append("current" if actual == expected else "current, but not as pinned")
    return "; ".join(notes)


def _fetch(options: argparse.Namespace) -> None:
    """Fetch and build all that the suite's guests need, so that later runs need no network."""
    entries = _needed(options)
    size = sum(map(cache.bytes_under, entries))
    print(one_line(f"{cache.root()} has all {len(entries)} entries, in {_megabytes(size)}."))


def _needed(options: argparse.Namespace) -> list[Path]:
    chosen = [kernels.canonical(name) for name in options.kernel.split(",")]
    lists = [*inventory.locked_package_lists(), *filter(None, [_package_list(options)])]
    return inventory.fetch(chosen, lists)


def _package_list(options: argparse.Namespace) -> list[str]:
    names = [name.strip().lower() for given in options.package for name in given.split(",")]
    for name in names:
        if not lock.PACKAGE_NAME.fullmatch(name):
            raise LabError(f"{name!r} is not the name of a Debian package: correct it")
    return names


def _lock(options: argparse.Namespace) -> None:
    """Write the project's nvmelab.lock, with the versions that this machine would use."""
    names, file = _package_list(options), _start_lock()
    entries = inventory.stock_sets()
    if names:
        packages.root_with(names, kernels.DEFAULT_KERNEL)
        entries.append(packages.entry(names, kernels.DEFAULT_KERNEL))
    sets = {each.set_name or each.name: each.current or each.resolve() for each in entries}
    _save(file, lock.project() | sets)


def _refresh(options: argparse.Namespace) -> None:
    """Pin the versions that the mirrors have today, in the project's nvmelab.lock."""
    file, stock = _start_lock(), {each.name: each for each in inventory.stock_sets()}
    chosen = [name.strip().lower() for name in options.sets] or list(stock)
    if unknown := [name for name in chosen if name not in stock]:
        raise LabError(f"there is no set {unknown[0]!r}: choose from {', '.join(stock)}")
    kept = {name: each.pinned for name, each in stock.items() if name not in chosen}
    sets = {name: pins for name, pins in kept.items() if pins}
    sets |= {name: _today(stock[name]) for name in chosen}
    _save(file, lock.project() | sets)
    # Further packages are chosen to fit the root that they are added to.
    for names in inventory.locked_package_lists() if rootfs.ROOT.name in chosen else ():
        rootfs.ROOT.get()
        packages.base_entry(kernels.DEFAULT_KERNEL).get()
        entry = packages.entry(names, kernels.DEFAULT_KERNEL)
        _save(file, lock.project() | {entry.set_name: _today(entry)})


def _today(entry: PinnedEntry) -> lock.PinSet:
    """Pins that have not changed keep their dates, so that the file does not change either."""
    old, new = entry.pinned, entry.resolve()
    changes = differences(old.versions if old else {}, new.versions)
    print(one_line(f"{entry.set_name or entry.name}: {words(changes) or 'no change'}"))
    return old if old and (old.pins, old.steps) == (new.pins, new.steps) else new


def _start_lock() -> Path:
    """The project's lock file, which need not exist yet."""
    file = lock.project_file() or Path(lock.NAME).absolute()
    lock.adopt(lock.dumps(lock.read(file) if file.exists() else {}))
    return file


def _save(file: Path, sets: lock.Lock) -> None:
    try:
        files.replace(file.resolve(), text := lock.dumps(sets))
    except OSError as error:
        raise LabError(
            f"cannot write {file} ({error.strerror}): set {lock.VARIABLE} to another file"
        ) from error
    lock.adopt(text)
    count = len({pin.sha256 for each in sets.values() for pin in each.pins})
    print(one_line(f"{file} pins {counted(count, 'package')}."))


def _prune(options: argparse.Namespace) -> None:
    """Remove what the lock does not call for and no run has used lately. What is in use stays."""
    if options.days < 0:
        raise LabError(f"--days {options.days} is less than none: give 0 or more")
    freed = 0
    for item in inventory.prunable(None if options.all else min(options.days, 10**6)):
        size = cache.bytes_under(item.path)
        if not item.in_use() if options.dry_run else item.remove():
            freed += size
            print(one_line(f"{'would remove' if options.dry_run else 'removed'} {item.name}"))
        else:
            print(one_line(f"kept {item.name}, which is in use"))
    print(f"{_megabytes(freed)} {'would be' if options.dry_run else 'was'} freed.")


def _export(options: argparse.Namespace) -> None:
    """Fetch what is missing, and write one file for a machine that has no network."""
    file = options.file.expanduser().absolute()
    if file.is_dir() or not file.parent.is_dir():
        raise LabError(f"{file} cannot be a file: name one in a directory that exists")
    entries = _needed(options)
    if options.all:
        entries += [i.path for i in inventory.items() if i.is_entry and i.path not in entries]
    transfer.export(entries, file)
    print(one_line(f"{file} has {len(entries)} entries, in {_megabytes(file.stat().st_size)}."))


def _import(options: argparse.Namespace) -> None:
    """Check an exported file, and add its entries to the cache."""
    added, present = transfer.import_(options.file.expanduser())
    print(one_line(f"{cache.root()}: entries added: {len(added)}, there already: {len(present)}."))
    if lacking := [each.title for each in inventory.essential() if not each.ready]:
        print(
            f"A guest still lacks {', '.join(lacking)}. Export with this version of nvmelab, "
            "and with the same lock file."
        )


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB" if size >= 10**7 else f"{size / 1e6:.1f} MB"
