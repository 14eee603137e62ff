"""Which tests the selectors of `nvmelab run` name."""

import pytest

from nvmelab.errors import LabError
from nvmelab.harness.routes import FOLDERS, Case, Route, name_in_suite
from nvmelab.harness.selection import select

DIRECT = Route("direct")
READ = Case("nvm/test_read.py::test_reads", "", DIRECT)
READ_PAST = Case("nvm/test_read.py::test_reads_past_the_end", "", DIRECT)
PRP_4 = Case("pcie/test_prp.py::test_offset", "4", DIRECT)
PRP_512 = Case("pcie/test_prp.py::test_offset", "512", DIRECT)
IDENTIFY = Case("admin/test_identify.py::test_nvm_set", "", DIRECT)
PROBE = Case("kernel/test_probe.py::test_is_quiet", "", Route("kernel"))
CASES = [READ, READ_PAST, PRP_4, PRP_512, IDENTIFY, PROBE]


@pytest.mark.parametrize(
    ("selectors", "expected"),
    [
        (["nvm"], {READ, READ_PAST}),
        (["./NVM/"], {READ, READ_PAST}),
        (["pcie/test_prp.py"], {PRP_4, PRP_512}),
        (["test_prp.py"], {PRP_4, PRP_512}),
        ([READ.id], {READ}),
        (["pcie/test_prp.py::test_offset[4]"], {PRP_4}),
        (["PRP", "identify"], {PRP_4, PRP_512, IDENTIFY}),
        ([str(FOLDERS[""] / "pcie")], {PRP_4, PRP_512}),
    ],
)
def test_selectors_name_folders_files_ids_and_words(selectors, expected):
    assert select(selectors, CASES) == expected


@pytest.mark.parametrize(
    ("selector", "advice"),
    [
        ("identfy", "did you mean identify"),
        ("pcie/test_pr.py", "did you mean pcie/test_prp.py"),
        ("zzzz", r"give a folder \(admin, kernel, nvm, pcie\)"),
        ("", "give a folder"),
        ("kernel", "need a guest"),
    ],
)
def test_one_useless_selector_is_refused_with_advice(selector, advice):
    with pytest.raises(LabError, match=advice):
        select(["nvm", selector], CASES, without_guest={PROBE})


def test_a_kernel_test_has_one_name_by_either_of_its_locations():
    linked = FOLDERS["kernel"] / "test_probe.py"

    assert name_in_suite(linked) == name_in_suite(linked.resolve()) == "kernel/test_probe.py"
