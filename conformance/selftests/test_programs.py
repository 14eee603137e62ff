"""C that clang compiled runs on the drive as on the host, and a damaged object harms nothing."""

import ctypes
import random
import re
import struct
from collections import Counter
from pathlib import Path

import pytest
from attached import attached
from running import NVMELAB, finish

from nvmelab import offload
from nvmelab.bench import agent_binary, clang
from nvmelab.bench.process import run_tool
from nvmelab.device import BlockNamespace
from nvmelab.device.compute import ComputeNamespace
from nvmelab.device.memory import MemoryNamespace
from nvmelab.wire import Status, compute
from nvmelab.wire.programs import OBJECT, Fault

SOURCES = sorted(Path(__file__).with_name("programs").glob("*.c"))
DATA = random.Random(1).randbytes(1024)
PARAMETER = 0xFEDC_BA98_7654_3210
MUTANTS = 400

# The first test may have to fetch clang.
pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def controller():
    with attached("compute", "namespace.3.budget=1000000") as (_, controller):
        yield controller


@pytest.fixture
def cpu(controller):
    with ComputeNamespace.usable(controller)[0].tidying() as cpu:
        yield cpu


@pytest.fixture
def rsid(controller, cpu):
    return cpu.create_set(MemoryNamespace.usable(controller)[0].hold(DATA))


@pytest.fixture(scope="module", params=SOURCES, ids=lambda source: source.stem)
def source(request):
    return request.param


@pytest.fixture(scope="module")
def hosts_answer(source, tmp_path_factory):
    library = tmp_path_factory.mktemp("host") / "program.so"
    run_tool(
        [agent_binary.COMPILER, "-shared", "-fPIC", "-I", clang.PROGRAMS, source, "-o", library]
    )
    main = ctypes.CDLL(library).nvmelab_main
    main.restype = ctypes.c_uint64
    data = ctypes.create_string_buffer(DATA)
    return main(struct.pack("7Q", PARAMETER, 0, 0, 0, 1, ctypes.addressof(data), len(DATA)))


def compiled(directory, text, *flags):
    (directory / "program.c").write_text(f'#include "nvmelab.h"\n{text}')
    return clang.compile_program(directory / "program.c", *flags)


def main_of(body):
    return f"u64 nvmelab_main(const struct nvmelab_job *job) {{ {body} }}"


@pytest.mark.parametrize("flags", ["-mcpu=v1", "-mcpu=v2", "-mcpu=v3", "-g", "-O0"])
def test_each_execution_gives_the_hosts_answer(cpu, rsid, source, hosts_answer, flags):
    index = cpu.install(clang.compile_program(source, flags), OBJECT)

    assert [cpu.execute(index, rsid, PARAMETER) for _ in range(2)] == [hosts_answer] * 2


@pytest.mark.parametrize(
    "text",
    [
        "u64 missing(u64);" + main_of("return missing(job->cparam1);"),
        "extern u64 missing;" + main_of("return missing;"),
        "u64 another_name(void) { return 1; }",
        main_of("return __sync_fetch_and_add((u64 *)job->ranges[0].data, 1);"),
        main_of("return ((u64 (*)(u64))job->cparam1)(1);"),
        "u8 large[2 << 20];" + main_of("return large[job->cparam1];"),
    ],
    ids=["function", "variable", "entry", "atomic", "indirect-call", "large-globals"],
)
def test_what_is_undefined_or_unsupported_is_refused(controller, cpu, tmp_path, text):
    program = compiled(tmp_path, text, "-mcpu=v3")

    answer = controller.submit(compute.load(cpu.nsid, cpu.claim(), OBJECT, program))

    assert answer.status == Status.INVALID_PROGRAM_DATA


def mutated(program, noise):
    """A few bytes or words are changed, often to values at which arithmetic overflows."""
    mutant = bytearray(program)
    for _ in range(noise.randint(1, 3)):
        size = noise.choice([1, 1, 4, 8])
        at = noise.randrange(0, len(mutant) - size + 1, size)
        top = 1 << 8 * size
        value = noise.choice([0, 1, top - 1, top - 8, top // 2, noise.randrange(top)])
        mutant[at : at + size] = value.to_bytes(size, "little")
    return bytes(mutant)


def test_no_mutant_stops_the_emulator(controller, cpu, rsid, source):
    program, noise = clang.compile_program(source), random.Random(source.stem)
    ns, index = BlockNamespace.usable(controller)[0], cpu.claim()
    (lba, data), fates = ns.fill(1), Counter()

    for _ in range(MUTANTS):
        answer = controller.submit(compute.load(cpu.nsid, index, OBJECT, mutated(program, noise)))
        if not answer.status:
            controller.run(compute.activate(cpu.nsid, index))
            answer = cpu.submit(cpu.execute_command(index, rsid))
        fates[answer.status] += 1

    assert fates.keys() <= {Status.SUCCESS, Status.INVALID_PROGRAM_DATA, *Fault}
    assert fates.keys() >= {Status.SUCCESS, Status.INVALID_PROGRAM_DATA, Fault.ACCESS}
    assert ns.read(lba, 1) == data


def test_compile_writes_an_object_that_runs(cpu, tmp_path):
    (tmp_path / "a.c").write_text(
        "#include <stdint.h>\n#include <nvmelab.h>\n" + main_of("return UINT16_MAX;")
    )

    done = finish([*NVMELAB, "program", "compile", "a.c"], tmp_path)

    assert done.status == 0, done.output
    assert cpu.execute(cpu.install((tmp_path / "a.o").read_bytes(), OBJECT)) == 0xFFFF


@pytest.mark.parametrize(("name", "message"), [("bad.c", "bad.c:1:"), ("none.c", "not a file")])
def test_compile_says_what_is_wrong(tmp_path, name, message):
    (tmp_path / "bad.c").write_text("not C\n")

    done = finish([*NVMELAB, "program", "compile", name], tmp_path)

    assert (done.status, message in done.output) == (2, True), done.output
    assert not list(tmp_path.glob("*.o"))


def test_the_example_finds_the_hosts_matches_with_few_bytes(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/reference/compute.md").read_text()

    done = finish([*NVMELAB, "program", "example"], tmp_path)

    print(done.output)
    assert done.status == 0, done.output
    rows = re.findall(r"^the (?:drive|host) +(\S+) +(\S+)", done.output, re.M)
    (found, offloaded), (wanted, plain) = ([int(n.replace(",", "")) for n in row] for row in rows)
    assert found == wanted > 0
    assert found * offload.ORDER.size <= offloaded < plain / 50
    assert plain >= offload.TABLE_SIZE
    assert f"{found:,}" in manual
