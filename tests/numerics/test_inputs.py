import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import explorer
from explorer.formats import open_model
from explorer.numerics import sample_inputs
from tests.support import graph

LOOKUP = graph(
    "r = Unsqueeze(ids, axis) c = Cast<to = 6>(r) y = Gather(table, c)",
    "(int64[batch, n] ids) => (float[?,?,?] y)",
    "float[5] table = {1,2,3,4,5}, int64[1] axis = {0}",
)


def samples(inputs):
    return sample_inputs(
        open_model(graph("y = Constant<value_float = 1.0>()", f"({inputs}) => (float y)"))
    )


def with_dims(inputs, **labels):
    """The text syntax has no expressions in dimensions."""
    model = graph("y = Constant<value_float = 1.0>()", f"({inputs}) => (float y)")
    for dim in (dim for each in model.graph.input for dim in each.type.tensor_type.shape.dim):
        if dim.dim_param in labels:
            dim.dim_param = labels[dim.dim_param]
    return sample_inputs(open_model(model))


@given(st.integers(0, 2**32))
def test_ids_stay_in_their_table_and_follow_the_seed(seed):
    ids = sample_inputs(open_model(LOOKUP), seed)["ids"]
    assert ids.min() >= 0 and ids.max() <= 4 and len(np.unique(ids)) > 1
    assert np.array_equal(ids, sample_inputs(open_model(LOOKUP), seed)["ids"])
    assert not np.array_equal(ids, sample_inputs(open_model(LOOKUP), seed + 1)["ids"])


@pytest.mark.parametrize(
    "label", ["past_sequence_length + 1", "past_sequence_length + n", "total_sequence_length"]
)
def test_a_decoders_mask_and_positions_span_its_past(label):
    inputs = with_dims(
        "int64[batch, total] attention_mask, int64[batch, n] input_ids, int64[batch, n] "
        "position_ids, float[batch, 3, past_sequence_length, 8] past_key",
        total=label,
    )
    past, tokens = inputs["past_key"].shape[2], inputs["input_ids"].shape[1]
    assert past > 0
    assert inputs["attention_mask"].tolist() == [[1] * (past + tokens)]
    assert inputs["position_ids"].tolist() == [list(range(past, past + tokens))]


@given(st.text(max_size=30) | st.text("ab+-*/() 012", max_size=6))
@example("True")
def test_any_label_gives_one_size_wherever_it_stands(label):
    inputs = with_dims("float[2, d] a, float[2, d] b", d=label)
    assert inputs["a"].shape == inputs["b"].shape


def test_lengths_match_the_sequence():
    inputs = samples("int64[b, n] input, int64[b] input_lengths")
    assert inputs["input_lengths"].tolist() == [inputs["input"].shape[1]]


def test_the_first_layers_weights_fix_the_channels():
    model = graph(
        "y = Conv(x, w)", "(float[n,c,h,v] x) => (float[?,?,?,?] y)", "float[1,2,1,1] w = {1,2}"
    )
    assert sample_inputs(open_model(model))["x"].shape == (1, 2, 224, 224)


def test_other_usual_sizes_are_tried():
    signature = "(float[n,3,height,width] x) => (float[?] y)"
    model = graph("y = Reshape(x, size)", signature, f"int64[1] size = {{{3 * 384 * 384}}}")
    assert "[1,3,384,384]" in explorer.load(model).check().inputs


@pytest.mark.parametrize(
    ("signature", "words"),
    [
        ("(string[2] x) => (string[2] y)", "No sample can be made for `x`"),
        ("(float[100000,100000] x) => (float[?,?] y)", "at most"),
    ],
)
def test_what_cannot_be_sampled_is_not_checked(signature, words):
    result = explorer.load(graph("y = Identity(x)", signature)).check()
    assert result.status == "not checked" and words in result.cause


@pytest.mark.parametrize(
    "name", ["clip_text_narrow.dynamo.onnx", "efficientnet_b0.ts.onnx", "llama_80l_narrow.ts.onnx"]
)
def test_real_models_pass_with_no_help(models, name):
    session = explorer.load(models / name)
    session.apply_all()
    result = session.check()
    assert result.passed and all(site.seen for site in result.sites)


def test_own_inputs_as_a_dict_or_a_file(tmp_path):
    path = tmp_path / "mes entrées.NPZ"
    with path.open("wb") as file:
        np.savez(file, ids=np.array([[1, 2]], np.int32))
    for inputs in ({"ids": [[1, 2]]}, path, str(path)):
        result = explorer.load(LOOKUP).check(inputs)
        assert result.passed and result.inputs == "your inputs: ids [1,2]"


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"idz": [[1]]}, "no input `idz`; `ids` is missing"),
        ({"ids": [1]}, r"shape is \[1\], not \[batch,n\]"),
        ({"ids": [[1.5]]}, "int64 cannot hold"),
        ({"ids": [["a"]]}, "int64 is needed"),
        ({"ids": [[1], [1, 2]]}, "`ids` does not suit"),
        ({"ids": [[9]]}, "from 9 to 9, and the model takes 0 to 4"),
        (np.zeros(2), "not a ndarray"),
        ("absent.npz", "Cannot read .*absent.npz"),
    ],
)
def test_wrong_inputs_name_the_cause(inputs, words):
    with pytest.raises(explorer.ExplorerError, match=words):
        explorer.load(LOOKUP).check(inputs)


def test_files_are_never_unpickled_and_damage_is_named(tmp_path):
    path, session = tmp_path / "inputs.npz", explorer.load(LOOKUP)
    np.savez(path, ids=np.array([{}], object))
    with pytest.raises(explorer.ExplorerError, match="never unpickled"):
        session.check(path)
    for content in (b"", path.read_bytes()[:60], b"<html>"):
        path.write_bytes(content)
        with pytest.raises(explorer.ExplorerError, match=r"inputs\.npz is not a whole"):
            session.check(path)
