import codecs
import subprocess
import sys

import numpy as np
import pytest

import explorer
from explorer.formats.mlir import engine, read
from explorer.formats.mlir.syntax import MAX_NESTING
from tests.mlir.support import (
    QUICK,
    SILU,
    SYNTAXES,
    function,
    need_torch_mlir,
    ops,
    reprinted,
    verdicts,
)

ODD = """\
// A comment with %names, "quotes and { brackets.
#map = affine_map<(d0) -> (d0)>
#set = affine_set<(d0) : (d0 - 1 >= 0, d0 <= 5)>
#alpha = dense<1.702> : tensor<1xf32>
!t = tensor<4xf32>
module @m attributes {my.note = "a } in a string // and no comment"} {
  memref.global "private" constant @g : memref<2xf32> = dense<[1.0, 2.0]>
  func.func private @declared(!t) -> !t
  func.func private @helper(%x: !t {a.b = 1}) -> (!t, !t) {
    %z = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
    %s = tosa.sigmoid %x : (!t) -> !t  %y = tosa.mul %s, %x, %z : (!t, !t, tensor<1xi8>) -> !t
    return %y, %x : !t, !t
  }
  func.func @main(%x: !t, %n: index, %c: tensor<i1>) -> !t {
    %z = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
    %k = "tosa.const"() <{values = #alpha}> : () -> tensor<1xf32>
    %r:2 = call @helper(%x) : (!t) -> (!t, !t)
    %a = tosa.mul %r#1,  // %s = is no definition here
                  %k, %z
       : (!t, tensor<1xf32>, tensor<1xi8>)
       -> !t loc(#here)
    %s = tosa.sigmoid %a : (!t) -> !t loc("f.py":1:2)
    %y = tosa.mul %r#1, %s, %z : (!t, !t, tensor<1xi8>) -> !t loc(#here) // kept
    %w = scf.for %i = %n to %n step %n iter_args(%acc = %y) -> (!t) {
      %g = tosa.sigmoid %acc : (!t) -> !t
      %m = tosa.mul %acc, %g, %z : (!t, !t, tensor<1xi8>) -> !t
      scf.yield %m : !t
    }
    return %w : !t
  }
}
#here = loc("encoder/layer.0/Mul")
"""


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_each_syntax_gives_the_same_site(syntax):
    (site,) = explorer.load(function(QUICK, syntax)).sites
    assert (site.id, site.label, site.verdict) == ("%y", "QuickGELU", "textbook")
    assert site.nodes == ("tosa.mul:%a", "tosa.sigmoid:%s", "tosa.mul:%y")
    assert str(site.match.input.type) == "float32[2,4]"


def test_functions_regions_aliases_and_ops_that_span_lines():
    session = explorer.load(ODD)
    assert [(site.id, site.label) for site in session.sites] == [
        ("%y", "QuickGELU"),
        ("scf.for:%w/0::%m", "SiLU"),
        ("@helper::%y", "SiLU"),
    ]
    main, helper = session.model.graphs
    assert session.model.nodes["call:%r"].callee is helper
    assert [str(value.type) for value in main.inputs] == ["float32[4]", "int64[]", "bool[]"]
    assert main.module_of(session.sites[0].root) == ("encoder", "layer.0")
    assert main.module_of(session.model.nodes["tosa.sigmoid:%s"]) == ()


def test_odd_text_is_valid_after_fusing():
    session = explorer.load(ODD)
    session.apply_all()
    text = session.result()
    assert "loc(#here) // kept" in text
    assert "tosa." not in reprinted(text)


@pytest.mark.parametrize("generic", [False, True])
def test_mlirs_own_printing_has_the_same_sites(generic):
    text = reprinted(ODD, print_generic_op_form=generic, enable_debug_info=True)
    assert verdicts(explorer.load(text)) == verdicts(explorer.load(ODD))


def test_a_value_may_be_defined_in_a_later_block():
    model = read("""func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {
      "my.unread"() : () -> f32
      cf.br ^second(%x : tensor<4xf32>)
    ^last:
      return %s : tensor<4xf32>
    ^second(%v: tensor<4xf32>):
      %s = tosa.sigmoid %v : (tensor<4xf32>) -> tensor<4xf32>
      cf.br ^last
    }""")
    assert ops(model) == ["my.unread", "cf.br", "tosa.sigmoid", "cf.br"]
    assert model.graphs[0].outputs == list(model.nodes["tosa.sigmoid:%s"].outputs)


def test_other_dialects_are_drawn_and_passed_through():
    foreign = (
        '  %x = my.op %in {k = #my.attr<[1, {a}]>} with "s" : !my.type<4> -> tensor<2x4xf32>\n'
    )
    text = function(SILU).replace("(%x:", "(%in:").replace("{\n", "{\n" + foreign, 1)
    session = explorer.load(text)
    assert ops(session.model) == ["my.op", "tosa.sigmoid", "tosa.mul"]
    assert session.model.nodes["my.op:%x"].attributes == {"k": "#my.attr<[1, {a}]>"}
    session.apply_all()
    assert foreign in session.result()


@pytest.mark.parametrize(
    ("value", "kind", "expected"),
    [
        ("dense<1.5>", "2xf32", [1.5, 1.5]),
        ("dense<[[1.0, -2.5e+00]]>", "1x2xf64", [[1, -2.5]]),
        ("dense<0xFF800000>", "1xf32", [-np.inf]),
        ("dense<0x3FDA>", "1xbf16", [1.703125]),
        ('dense<"0x003C0040">', "2xf16", [1, 2]),
        ('dense<"0x0000C03F">', "2xf32", [1.5, 1.5]),
        ("dense_resource<blob>", "2xf32", [1, 2]),
        ("dense<[255, -1]>", "2xi8", [-1, -1]),
        ("dense<[true, false]>", "2xi1", [True, False]),
        ("dense<>", "0xf32", []),
        ("dense_resource<__elided__>", "2xf32", None),
    ],
)
def test_constants(value, kind, expected):
    kind = f"tensor<{kind}>"
    model = read(f"""func.func @f() -> ({kind}, {kind}) {{
      %0 = "tosa.const"() <{{values = {value} : {kind}}}> : () -> {kind}
      %1 = arith.constant {value} : {kind}
      return %0, %1 : {kind}, {kind}
    }}
    {{-# dialect_resources: {{ builtin: {{ blob: "0x040000000000803F00000040" }} }} #-}}""")
    constants = [value.constant for value in model.graphs[0].outputs]
    assert [each and each.read().tolist() for each in constants] == [expected] * 2


def test_attributes_in_old_and_new_syntax():
    for spelled in ("{axis = 1 : i32}", "axis(1)"):
        model = read(f"""func.func @f(%x: tensor<2x4xf32>) {{
          %0 = tosa.reduce_sum %x {spelled} : (tensor<2x4xf32>) -> tensor<2x1xf32>
          return
        }}""")
        assert model.graphs[0].nodes[0].attributes["axis"].startswith("1")


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", [b"", codecs.BOM_UTF8])
def test_bytes_are_kept(tmp_path, line_end, mark):
    data = mark + b"// caf\xe9\n".replace(b"\n", line_end.encode())
    data += ODD.replace("\n", line_end).encode()
    source = tmp_path / "modèle 1.MLIR"
    source.write_bytes(data)
    session = explorer.load(source)
    assert session.save(tmp_path / "same.mlir").read_bytes() == data
    session.apply_all()
    fused = session.draft.result.document.data
    assert fused.startswith(data[:200])
    assert not {10, 13} & set(fused.replace(line_end.encode(), b""))
    assert fused.replace(line_end.encode(), b"\n").count(b"linalg.generic") == 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("sigmoid %x", "sigmoid %q", "line 2, column 21: `%q` is not defined"),
        ("sigmoid %x", "sigmoid %y", "line 2, column 21: `%y` is used before it is defined"),
        ("%y = ", "%s = ", "line 3, column 3: `%s` is defined twice"),
        (
            "%x : (",
            "%x : [",
            r"line 2, column 42: '\)' does not close the '\[' at line 2, column 26",
        ),
        ("%x : (tensor<2x4xf32>) ->", "%x :", "line 2, column 24: `tosa.sigmoid` must end in"),
        ("%x, %s", "%x", "line 3, column 37: `tosa.mul` must end in"),
        ("sigmoid %x", 'sigmoid "%x', "line 2, column 21: this string is not closed"),
        ("sigmoid %x", "sigmoid é`", "line 2, column 21: unexpected 'é'"),
        ("\n}\n", "\n", "line 1, column 56: the text ends before this '{' is closed"),
        ("\n}\n", "\n}}", "line 5, column 2: unexpected '}'"),
        ("%x, %s", "%x %s", "line 3, column 20: operands are separated by one ','"),
        ("%x, %s", "%x,, %s", "line 3, column 19: operands are separated by one ','"),
        ("  return", "  hello world\n  return", "line 4, column 3: unexpected 'hello'"),
        ("%y = ", "%x ", "line 3, column 3: unexpected '%x'"),
        ("\n}\n", "\n}\nleft over\n", "line 6, column 1: unexpected 'left'"),
        ("(tensor<2x4xf32>) ->", "(!t) ->", "line 2, column 27: the type `!t` is not defined"),
        ("func.func", "hello func.func", "line 1, column 1: unexpected 'hello'"),
        ("\n}\n", "\n}\n{-# x: {", "line 6, column 1: this '{-#' section is malformed"),
    ],
)
def test_a_syntax_error_names_its_place(old, new, message):
    with pytest.raises(explorer.ExplorerError, match=message):
        explorer.load(function(SILU, "legacy").replace(old, new))


@pytest.mark.parametrize("syntax", SYNTAXES)
@pytest.mark.parametrize("number", ["1.7.02", "alpha", "1,702", "1.702f"])
def test_a_mistyped_alpha_is_an_error_and_no_lookalike(syntax, number):
    with pytest.raises(explorer.ExplorerError, match=r"column \d+: this is not a number"):
        explorer.load(function(QUICK, syntax).replace("1.702", number))


def test_nesting_limit():
    def nest(depth):
        return "func.func @f() {\n" + "my.op {\n" * depth + "my.yield" + "}" * (depth + 1)

    assert len(ops(explorer.load(nest(MAX_NESTING - 1)).model)) == MAX_NESTING - 1
    for text in (nest(MAX_NESTING), nest(100_000), "a.b {\nc.d " + "(" * 100_000):
        with pytest.raises(explorer.ExplorerError, match=f"more than {MAX_NESTING} deep"):
            explorer.load(text)


@pytest.mark.parametrize(
    ("content", "message"),
    [(function(SILU).encode("utf-16"), "not UTF-8"), (b"// nothing\n", "no function")],
)
def test_files_that_hold_no_model(tmp_path, content, message):
    (tmp_path / "m.mlir").write_bytes(content)
    with pytest.raises(explorer.ExplorerError, match=rf"m\.mlir.*{message}"):
        explorer.load(tmp_path / "m.mlir")


def test_bytecode_and_modules(tmp_path, monkeypatch):
    need_torch_mlir()
    from torch_mlir import ir

    path = tmp_path / "m.mlirbc"
    with ir.Context(), path.open("wb") as file:
        module = ir.Module.parse(function(SILU))
        module.operation.write_bytecode(file)
    assert verdicts(explorer.load(module)) == [("SiLU", "textbook")]
    session = explorer.load(path)
    assert session.save(tmp_path / "same.mlirbc").read_bytes() == path.read_bytes()
    session.apply_all()
    assert verdicts(explorer.load(session.save(tmp_path / "out.mlirbc"))) == [("SiLU", "fused")]

    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(explorer.ExplorerError, match=r"cannot read it.*mlir-opt m\.mlirbc"):
        explorer.load(path)
    monkeypatch.setattr(engine, "is_installed", lambda: False)
    with pytest.raises(explorer.ExplorerError, match=r"fusion-explorer\[mlir\].*mlir-opt"):
        explorer.load(path)


def test_real_exports(models):
    for path in sorted((models / "mlir").glob("*.mlir")):
        labels = ["QuickGELU", "SiLU"] if path.name.startswith("clip") else ["SiLU"]
        session = explorer.load(path)
        assert verdicts(session) == [(label, "textbook") for label in labels]
        session.apply_all()
        assert verdicts(explorer.load(session.result())) == [(label, "fused") for label in labels]


def test_the_whole_job_on_text_needs_no_mlir_library(tmp_path):
    script = (
        "import sys; sys.modules['torch_mlir'] = None; import explorer; "
        "session = explorer.load(explorer.example('clip_mlp.mlir')); session.diagnose(); "
        "session.apply_all(); session.save(sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "out.mlir"], check=True)
    assert [site.verdict for site in explorer.load(tmp_path / "out.mlir").sites] == ["fused"] * 2


@pytest.mark.parametrize(("syntax", "shift"), [("tosa1", ("shift",)), ("legacy", ())])
def test_operands_have_tosas_names(syntax, shift):
    root = explorer.load(function(SILU, syntax)).sites[0].root
    assert root.graph.input_names_of(root) == ("input1", "input2", *shift)
