import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import explorer
from explorer.mlir import filecheck_test
from tests.mlir.support import QUICK, SILU, SYNTAXES, function, reprinted
from tests.mlir.test_fusing import ACTIVATIONS
from tests.mlir.test_reading import ODD

pytestmark = pytest.mark.filterwarnings("ignore::explorer.ExplorerWarning")


@pytest.fixture
def passes(tmp_path):
    def check(test, output):
        (tmp_path / "test.mlir").write_text(test)
        command = [sys.executable, "-m", "filecheck", str(tmp_path / "test.mlir")]
        return subprocess.run(command, input=output, text=True, capture_output=True).returncode == 0

    return check


def exported(source, place=0):
    session = explorer.load(source)
    return filecheck_test(session, session.sites[place])


def fuse(test):
    session = explorer.load(test)
    session.apply(session.sites)
    return session.result()


@pytest.mark.parametrize(
    "source",
    [
        *(function(QUICK, syntax) for syntax in SYNTAXES),
        function(SILU, shape="?x?", element="bf16"),
        function(SILU, outputs="y s"),
        function("m = mul x g; s = sigmoid x; y = mul m s", inputs="x g"),
        function("a = abs x; b = abs x; s = sigmoid b; y = mul a s"),
        function(ACTIVATIONS["Mish"]),
        ODD,
    ],
    ids=lambda _: "",
)
def test_the_checks_pass_on_fused_ir_only(source, passes):
    test = exported(source)
    assert passes(test, fuse(test))
    assert not passes(test, test)


def test_the_checks_follow_values_and_not_names(passes):
    test = exported(explorer.example("clip_mlp.mlir"))
    assert "0x" not in test
    fused = fuse(test)
    assert passes(test, reprinted(fused))
    assert not passes(test, fused.replace("arith.divf %in_", "arith.divf %mulf_"))
    assert not passes(test, re.sub(r"(%cst_\d+ = arith.constant) 1.702", r"\1 1.602", fused))


def test_colons_are_aligned():
    lines = [line for line in exported(function(QUICK)).splitlines() if "// " in line][1:]
    assert len({line.index(":") for line in lines}) == 1


@pytest.mark.skipif(os.name == "nt", reason="the RUN line is for a POSIX shell, as lit's are")
def test_the_run_line_works(tmp_path):
    path = tmp_path / "test.mlir"
    path.write_text(exported(function(SILU)))
    line = path.read_text().splitlines()[0].removeprefix("// RUN: ")
    line = line.replace(" %s", f" '{path}'").replace("%%", "%").replace("FileCheck", "filecheck")
    search = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    assert subprocess.run(line, shell=True, env=os.environ | {"PATH": search}).returncode == 0


def test_refusals():
    with pytest.raises(explorer.ExplorerError, match="another function"):
        exported(function("s = sigmoid g; y = mul x s", inputs="x g"))
    with pytest.raises(explorer.ExplorerError, match="not MLIR"):
        exported(explorer.example("clip_mlp.onnx"))
