"""The package as a whole: its docstrings' examples, and installing it."""

import contextlib
import doctest
import importlib
import os
import pathlib
import runpy
import shutil
import subprocess
import sys

import pytest

from benchmarks import workloads

ROOT = pathlib.Path(__file__).parents[1]
LAYERS = ["api", "pipelines", "transforms", "schemas"]
SOURCES = [path.relative_to(ROOT) for layer in LAYERS for path in sorted((ROOT / layer).rglob("*.py"))]


@pytest.mark.parametrize("path", [path for path in SOURCES if ">>>" in (ROOT / path).read_text()], ids=str)
def test_docstring_examples(path):
    name = ".".join(["recprep", *(part for part in path.with_suffix("").parts if part not in ("api", "__init__"))])
    result = doctest.testmod(importlib.import_module(name))
    assert result.attempted and not result.failed


@pytest.mark.parametrize(
    ("system", "machine", "accepted"),
    [
        ("Darwin", "arm64", [".", "trainer"]),
        ("Linux", "aarch64", ["trainer"]),
        ("Linux", "s390x", []),
        ("Windows", "AMD64", []),
    ],
)
def test_installing_refuses_other_platforms(monkeypatch, system, machine, accepted):
    monkeypatch.setattr("setuptools.setup", lambda **_: None)
    monkeypatch.setattr("setuptools.find_packages", lambda _: [])
    monkeypatch.setattr("platform.system", lambda: system)
    monkeypatch.setattr("platform.machine", lambda: machine)
    for folder in (".", "trainer"):
        with contextlib.nullcontext() if folder in accepted else pytest.raises(SystemExit, match=f"{system} {machine}"):
            runpy.run_path(str(ROOT / folder / "setup.py"))


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_runs_when_installed_outside_the_checkout(tmp_path, origin):
    def call(*arguments, **options):
        return subprocess.run(arguments, check=True, capture_output=True, text=True, cwd=tmp_path, **options).stdout

    source, site = tmp_path / "source", tmp_path / "site"
    for layer in LAYERS:
        shutil.copytree(ROOT / layer, source / layer, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml"):
        shutil.copy(ROOT / name, source)
    if origin == "wheel":
        call(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", source)
        (package,) = (tmp_path / "dist").iterdir()
    else:
        for command in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m source"):
            call("git", "-C", source, *command.split())
        package = f"git+file://{source}"
    call(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
        site,
        package,
    )
    shutil.rmtree(source)
    shipped = {path.relative_to(site / "recprep") for path in (site / "recprep").rglob("*") if path.is_file()}
    for layer in LAYERS:
        for path in (ROOT / layer).rglob("*.*"):
            assert "__pycache__" in path.parts or path.relative_to(ROOT / "api" if layer == "api" else ROOT) in shipped
    environment = os.environ | {"PYTHONPATH": str(site)}
    where = call(sys.executable, "-c", "import recprep.schemas as s; print(s.__file__)", env=environment)
    assert where.startswith(str(site))
    assert "one raw request gives 5 features" in call(site / "bin" / "recprep", "demo", env=environment)


def test_a_job_after_compile_finds_its_kernels(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache := tmp_path / "cache")}
    subprocess.run([sys.executable, "-m", "recprep", "compile"], check=True, env=environment)
    compiled = set(cache.rglob("*.nbc"))
    job = [sys.executable, "-m", "recprep", "run", workloads.narrow(tmp_path, 10_000), "--output", tmp_path / "out"]
    subprocess.run(job, check=True, env=environment)
    assert compiled and set(cache.rglob("*.nbc")) == compiled
