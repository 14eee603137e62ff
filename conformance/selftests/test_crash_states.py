"""The explorer's states of small recordings are exactly those that a brute-force model allows."""

import contextlib
import itertools
import sys
from random import Random
from typing import NamedTuple

import pytest

from nvmelab.command import Command
from nvmelab.crash.directory import DirectorySite
from nvmelab.crash.drives import replay
from nvmelab.crash.job import Job
from nvmelab.crash.recording import EVENTS, OUTPUT, Recording
from nvmelab.crash.states import States
from nvmelab.crash.steps import State
from nvmelab.crash.tree import Tree
from nvmelab.testbed import Testbed
from nvmelab.wire.zns import Action

BLOCK, UNIT, SPAN, ZONE = 512, 2, 6, 16
"""The last three are in blocks."""
SIZES = {"namespace.1.block_size": BLOCK, "controller.atomic_write": UNIT * BLOCK}
KEYS = [b"a", b"b", b"c"]


class Piece(NamedTuple):
    contents: dict
    chain: object = None


class Model:
    """Notes every state that a cut could leave after each step, by trying every subset."""

    def __init__(self, view=lambda contents: contents):
        self.pieces, self.cached, self.printed, self.view = [], set(), 0, view
        self.allowed, self.printed_at = self.now(), None

    def now(self):
        states = set()
        for size in range(len(self.cached) + 1):
            for lost in itertools.combinations(self.cached, size):
                contents, broken = {}, set()
                for number, piece in enumerate(self.pieces):
                    if number in lost:
                        broken |= {piece.chain} - {None}
                    elif piece.chain in broken:
                        break
                    else:
                        contents |= piece.contents
                else:
                    states.add((frozen(self.view(contents)), self.printed))
        return states

    def change(self, *pieces, certain=None):
        """Returns the numbers of the pieces."""
        self.pieces += [Piece(certain or {}), *pieces]
        numbers = set(range(len(self.pieces) - len(pieces), len(self.pieces)))
        self.cached |= numbers
        self.allowed |= self.now()
        return numbers

    def print(self):
        """What is printed with nothing in between is one step. Returns whether this is new."""
        if self.printed_at == len(self.pieces):
            return False
        self.printed += 1
        self.change()
        self.printed_at = len(self.pieces)
        return True

    def keep(self, test):
        self.cached = {number for number in self.cached if not test(number, self.pieces[number])}


def frozen(contents):
    return frozenset((key, value) for key, value in contents.items() if value)


def torn(start, count):
    blocks = range(start, start + count)
    if count <= UNIT:
        return [blocks]
    return [list(group) for _, group in itertools.groupby(blocks, lambda lba: lba // UNIT)]


def write(ns, start, count, value, fua):
    data = bytes([value]) * BLOCK * count
    ns.run(Command(0x01, 1, cdw10=start, cdw12=count - 1 | fua << 30, data=data))


def block_step(ns, model, random):
    start, value, fua = random.randrange(SPAN - 2), random.randint(1, 3), random.random() < 0.2
    count = random.randint(1, 3)
    if random.random() < 0.2:
        span = bytes(4) + count.to_bytes(4, "little") + start.to_bytes(8, "little")
        ns.run(Command(0x09, 1, cdw11=4, data=span))
        model.change(Piece(dict.fromkeys(range(start, start + count), 0)))
        return
    write(ns, start, count, value, fua)
    written = model.change(*(Piece(dict.fromkeys(part, value)) for part in torn(start, count)))
    model.keep(lambda number, _: fua and number in written)


def zone_step(ns, model, random):
    zone, value, fua = random.randrange(2), random.randint(1, 3), random.random() < 0.2
    first, count = zone * ZONE, random.randint(1, 3)
    pointer = ns.zone(zone).describe().pointer
    if random.random() < 0.25 or pointer + count > first + SPAN:
        ns.zone(zone).act(Action.RESET)
        model.keep(lambda _, piece: piece.chain == zone)
        model.change(certain=dict.fromkeys([*range(first, first + SPAN), ("pointer", zone)], 0))
        return
    write(ns, pointer, count, value, fua)
    model.change(
        *(
            Piece(dict.fromkeys(part, value) | {("pointer", zone): part[-1] + 1 - first}, zone)
            for part in torn(pointer, count)
        )
    )
    model.keep(lambda _, piece: fua and piece.chain == zone)


def pair_step(ns, model, random):
    key, value = random.choice(KEYS), random.choice([b"", b"four", b"eight---"])
    ns.store(key, value) if value else ns.submit(ns.delete_command(key))
    model.change(Piece({key: value}))


def blocks_of(ns, first=0):
    return dict(enumerate(ns.read(first, blocks=SPAN)[::BLOCK], first))


def zones_of(ns):
    pointers = {("pointer", n): ns.zone(n).describe().pointer - n * ZONE for n in range(2)}
    return blocks_of(ns) | blocks_of(ns, ZONE) | pointers


def pairs_of(ns):
    return {key: ns.retrieve(key) for key in ns.listing()}


ZONES = {"kind": "zoned", "size": 4 * ZONE * BLOCK, "zone_size": ZONE * BLOCK}
DRIVES = {
    "blocks": ("nvm", SIZES, block_step, blocks_of),
    "zones": ("nvm", SIZES | {"namespace.1": ZONES}, zone_step, zones_of),
    "pairs": ("kv", {}, pair_step, pairs_of),
}


def run_steps(ns, step, seed, output):
    random, model = Random(seed), Model()
    for _ in range(7):
        if (chance := random.random()) < 0.15:
            ns.run(Command(0x00, 1))
            model.keep(lambda *_: True)
        elif chance < 0.3:
            model.print()
            output.write_bytes(b"." * model.printed)
        else:
            step(ns, model, random)
    return model


def every_state(recording):
    states = States(recording.steps)
    listed = list(states.distinct(seed=1))
    assert states.is_exhausted
    assert len(listed) <= states.upper_bound()
    return listed


@pytest.mark.parametrize("kind", DRIVES)
@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 60))]
)
def test_a_drives_states_are_the_models(kind, seed, tmp_path):
    profile, settings, step, read = DRIVES[kind]
    events, output = str(tmp_path / EVENTS), tmp_path / OUTPUT
    output.touch()
    with Testbed(profile, settings) as testbed:
        ns, control = testbed.namespace(), testbed.emulator.control
        control("record", path=events, output=str(output))
        control("end-set-up")
        model = run_steps(ns, step, seed, output)
        control("end-recording")
        recording, found = Recording(tmp_path), set()
        for state in every_state(recording):
            replay(testbed.emulator, recording, state)
            found.add((frozen(read(ns)), len(recording.output_in(state))))
        assert found == model.allowed

        for cut in range(4):
            testbed.restore()
            run_steps(ns, step, seed, output)
            testbed.power_cut(keep="50%", seed=cut)
            assert (frozen(read(ns)), model.printed) in found


def test_a_state_can_lose_more_pieces_than_a_control_request_holds(tmp_path):
    writes, blocks = 64, 2048
    (output := tmp_path / OUTPUT).touch()
    settings = {**SIZES, "controller.atomic_write": BLOCK, "controller.cache_size": "128M"}
    with Testbed("nvm", {**settings, "controller.max_transfer": "1M"}) as testbed:
        ns, control = testbed.namespace(), testbed.emulator.control
        control("record", path=str(tmp_path / EVENTS), output=str(output))
        control("end-set-up")
        for n in range(writes):
            ns.write(n * blocks, b"x" * blocks * BLOCK)
        control("end-recording")
        recording = Recording(tmp_path)
        *lost, _ = (piece for step in recording.steps for piece in step.pieces)

        replay(testbed.emulator, recording, State(len(recording.steps), frozenset(lost)))

        assert len(lost) == writes * blocks - 1
        assert ns.read(0, 1) == bytes(BLOCK)
        assert ns.read(writes * blocks - 2, 2) == bytes(BLOCK) + b"x" * BLOCK


def files_of(contents):
    """From the model's names, sizes and blocks, the first byte of each block of each file."""
    return {
        name: (b"=", *(contents.get((file, n), 0) for n in range(contents.get((file, "size"), 0))))
        for name, file in contents.items()
        if isinstance(name, str) and file
    }


def file_steps(seed, lose_names):
    """A program, and its model. Files are numbered, and are open throughout."""
    random, model = Random(seed), Model(files_of)
    lines, names, sizes, last_naming = ["import os; os.chdir('data'); fd = {}"], {}, {}, {}

    def rename(changes, *files):
        numbers = model.change(Piece(changes, "names"))
        names.update(changes)
        last_naming.update(dict.fromkeys(files, max(numbers)))
        model.keep(lambda _, piece: piece.chain and len(changes) == 1 and not lose_names)

    for _ in range(9):
        chance, name = random.random(), random.choice("ab")
        if not (file := names.get(name)):
            sizes[file := len(sizes) + 1] = 0
            lines.append(f"fd[{file}] = os.open({name!r}, os.O_RDWR | os.O_CREAT)")
            rename({name: file}, file)
        elif chance < 0.45:
            start, count, value = random.randrange(3), random.randint(1, 3), random.randint(1, 3)
            lines.append(
                f"os.pwrite(fd[{file}], bytes([{value}]) * {count * BLOCK}, {start * BLOCK})"
            )
            sizes[file] = max(sizes[file], start + count)
            pieces = [Piece({(file, n): value for n in part}) for part in torn(start, count)]
            for piece in pieces:
                piece.contents["of", file] = start + count
            model.change(*pieces, certain={(file, "size"): sizes[file]})
        elif chance < 0.6:
            lines.append(f"os.fsync(fd[{file}])")
            through = last_naming[file]
            model.keep(
                lambda n, p, f=file, t=through: ("of", f) in p.contents or (p.chain and n <= t)
            )
        elif chance < 0.7:
            lines.append(f"os.ftruncate(fd[{file}], {BLOCK})")
            model.keep(lambda _, piece, f=file: piece.contents.get(("of", f), 0) > 1)
            sizes[file] = 1
            model.change(certain={(file, n): 0 for n in range(1, SPAN)} | {(file, "size"): 1})
        elif chance < 0.85:
            other = "b" if name == "a" else "a"
            lines.append(f"os.rename({name!r}, {other!r})")
            rename({name: None, other: file}, file)
        elif model.print():
            lines.append("os.write(1, b'.')")
    return "\n".join([*lines, "os._exit(0)"]), model


@pytest.mark.parametrize("lose_names", [False, True])
@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 40))]
)
def test_a_directorys_states_are_the_models(seed, lose_names, tmp_path):
    source, model = file_steps(seed, lose_names)
    settings = [f"controller.atomic_write={UNIT * BLOCK}"]
    machine = Job.machine.changed({"drive": {"settings": settings}}, tmp_path)
    job = Job(
        [sys.executable, "-IS", "-c", source], "true", None, "data", machine=machine, cwd=tmp_path
    )
    (kept := tmp_path / "recording").mkdir()
    (built := tmp_path / "built").mkdir()
    with contextlib.ExitStack() as resources:
        DirectorySite(job, resources).record(kept)
    recording, found = Recording(kept, lose_names), set()
    tree = Tree(recording.root, built)

    for state in every_state(recording):
        tree.build(state)
        contents = {path.name: (b"=", *path.read_bytes()[::BLOCK]) for path in built.iterdir()}
        found.add((frozen(contents), len(recording.output_in(state))))

    assert found == model.allowed
