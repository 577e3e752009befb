import sys

import pytest

from primir import cli


@pytest.fixture
def convert(tmp_path, monkeypatch, capsys):
    """Runs `primir convert` in an empty folder. Gives the status, the output and the remarks."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli.terminal, "_QUIET_SECONDS", 600)

    def call(options, source="net.onnx"):
        monkeypatch.setattr(sys, "argv", ["primir", "convert", str(source), *options.split()])
        with pytest.raises(SystemExit) as exit:
            cli.main()
        return exit.value.code, *capsys.readouterr()

    return call
