import os
import signal
import subprocess
import sys
import time

import pytest

import dml


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("pac", "No such command"),
        ("pca", "INPUT"),
        ("pca in -o out", "-k"),
        ("pca in -k 2", "--output"),
        ("pca in -k two -o out", "not a number"),
        ("pca in -k 0 -o out", "whole number"),
        ("pca in -k 2.5 -o out", "share"),
        ("pca in -k 2 -o out --solver magic", "tsqr"),
        ("pca in -k 2 -o out --memory-limit lots", "500MB"),
        ("pca in -k 2 -o out --memory-limit -1GB", "500MB"),
        ("pca in -k 2 -o out --scheduler missing.json", "missing.json"),
    ],
)
def test_usage_errors_are_one_line(run, line, cause):
    assert cause in run.error(line, status=2)


def test_an_unexpected_error_is_one_line_unless_a_traceback_is_asked_for(run, monkeypatch):
    def fail(*_):
        raise RuntimeError("first\nsecond")

    monkeypatch.setattr("dml.io.opening.open", fail)
    assert "RuntimeError: first second" in run.error("info in")
    monkeypatch.setenv("DML_TRACEBACK", "1")
    with pytest.raises(RuntimeError):
        run("info in")


def test_help_imports_nothing_heavy(run):
    command = [sys.executable, "-X", "importtime", "-m", "dml", "pca", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "dask", "zarr", "sklearn"}
    assert done.stdout.startswith("Usage: dml pca")
    assert run("--version") == f"dml {dml.__version__}\n"


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_ends_the_job_and_leaves_nothing(tmp_path, number, status):
    command = [sys.executable, "-m", "dml", "demo", "--samples", "4000000", "--scratch", tmp_path]
    # A test run in the background would pass on its own deafness to Ctrl-C.
    listen = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=listen) as process:
        while process.poll() is None and not any(tmp_path.glob("**/c/*/*")):
            time.sleep(0.02)
        process.send_signal(number)
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == status
    assert errors.endswith("dml: interrupted\n")
    assert "Traceback" not in errors
    assert not os.listdir(tmp_path)
