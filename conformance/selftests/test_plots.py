"""The extra `nvmelab[plots]`."""

import sys

from nvmelab import cli


def test_a_command_that_plots_names_the_missing_extra_before_any_work(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.setattr(sys, "argv", ["nvmelab", "experiment", "fdp-waf", f"--out={tmp_path}/new"])

    assert cli.main() == 2

    assert "-m pip install 'nvmelab[plots]'" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []
