"""Large models report progress, can be stopped at any report, and cost no more than their size."""

import os
import shutil
import warnings
from threading import Thread

import pytest

import explorer
from explorer import ExplorerError
from explorer.formats.coreml import tensors
from explorer.formats.coreml.library import quietly, schema
from explorer.graph import TensorType
from explorer.progress import watched
from tests.coreml.programs import SPEC
from tests.watchers import Stop, reports_of, stopping_at, stops_among

SITES = 300
TYPE = TensorType("float32", (2, 4))


def described(output):
    spec = schema("Model").Model(specificationVersion=7)
    for features, name in ((spec.description.input, "y0"), (spec.description.output, output)):
        features.add(name=name).type.multiArrayType.shape.extend(TYPE.shape)
    return spec


def main_block(spec, name="main"):
    function = spec.mlProgram.functions[name]
    function.opset = "CoreML6"
    tensors.write_type(function.inputs.add(name="y0").type, TYPE)
    return function.block_specializations["CoreML6"]


def add(block, op, result, **inputs):
    operation = block.operations.add(type=op)
    tensors.write_type(operation.outputs.add(name=result).type, TYPE)
    for parameter, name in inputs.items():
        operation.inputs[parameter].arguments.add(name=name)
    return operation


def add_chain(block, sites):
    for n in range(sites):
        add(block, "sigmoid", f"s{n}", x=f"y{n}")
        add(block, "mul", f"a{n}", x=f"y{n}", y=f"s{n}")
        add(block, "sin", f"y{n + 1}", x=f"a{n}")
    block.outputs.append(f"y{sites}")


def chain():
    spec = described(f"y{SITES}")
    add_chain(main_block(spec), SITES)
    return spec


def small_functions():
    spec = described("y10")
    for name in ("main", *(f"f{n}" for n in range(30))):
        add_chain(main_block(spec, name), 10)
    return spec


def small_bodies():
    spec = described("r29")
    block = main_block(spec)
    for n in range(30):
        branch = add(block, "cond", f"r{n}", pred="y0")
        for _ in range(2):
            add_chain(branch.blocks.add(), 5)
    block.outputs.append("r29")
    return spec


def network():
    spec = described(f"y{SITES}")
    spec.neuralNetwork.arrayInputShapeMapping = 1
    new = spec.neuralNetwork.layers.add
    for n in range(SITES):
        new(input=[f"y{n}"], output=[f"a{n}"]).multiply.alpha = 1.702
        new(input=[f"a{n}"], output=[f"s{n}"]).activation.sigmoid.SetInParent()
        new(input=[f"y{n}", f"s{n}"], output=[f"m{n}"]).multiply.SetInParent()
        new(input=[f"m{n}"], output=[f"y{n + 1}"]).sin.SetInParent()
    return spec


@pytest.mark.parametrize("make", [chain, small_functions, small_bodies, network])
def test_reports_come_however_the_ops_are_grouped(make):
    def work():
        session = explorer.load(make())
        assert session.apply_all().sites
        session.draft.result  # noqa: B018

    heard = reports_of(work)
    for stage in ("Reading the nodes", "Writing the edits"):
        fractions = [fraction for name, fraction in heard if name == stage]
        assert len(fractions) >= 3
        assert fractions == sorted(fractions)
        assert 0 < fractions[0] < fractions[-1] <= 1


@pytest.mark.parametrize("make", [chain, network])
def test_a_stop_at_any_report_loses_nothing(make, tmp_path):
    spec, path = make(), tmp_path / "out.mlpackage"

    def work(session):
        session.apply_all()
        statuses = [each.status for each in session.diagnose(observe=False).values()]
        session.save(path)
        return statuses, (path / SPEC).read_bytes()

    session = explorer.load(spec)
    heard = reports_of(lambda: work(session))
    expected = work(session)
    assert {"Reading the nodes", "Writing the edits", "Verifying"} <= dict(heard).keys()
    for place in stops_among(heard):
        (path / SPEC).write_bytes(b"old")
        session = explorer.load(spec)
        with pytest.raises(Stop), stopping_at(place):
            work(session)
        assert (list(tmp_path.iterdir()), (path / SPEC).read_bytes()) == ([path], b"old")
        assert work(session) == expected


def stop_in(wanted):
    def watcher(stage, fraction):
        if stage == wanted:
            raise Stop

    return watched(watcher)


def test_a_stopped_check_can_be_repeated():
    sessions = explorer.load(chain()), explorer.load(chain())
    for session in sessions:
        session.apply_all()
    for stage in ("Looking at the ops", "Preparing to run", "Adding the outputs"):
        with stop_in(stage), pytest.raises(Stop):
            sessions[0].check()
    repeated, undisturbed = (repr(session.check()) for session in sessions)
    assert repeated == undisturbed
    assert repeated.startswith("Passed")


def test_a_stop_while_copying_weights_leaves_no_file(tmp_path):
    session = explorer.load(explorer.example("clip_mlp.mlpackage"))
    with stop_in("Copying the weights"), pytest.raises(Stop):
        session.save(tmp_path / "out.mlpackage")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
def test_a_pipe_in_a_package_is_not_waited_for(tmp_path):
    source = shutil.copytree(explorer.example("clip_mlp.mlpackage"), tmp_path / "in.mlpackage")
    os.mkfifo(source / "pipe")
    with pytest.raises(ExplorerError, match="pipe: it is not a regular file"):
        explorer.load(source).save(tmp_path / "out.mlpackage")


def test_sites_on_one_x_do_not_each_list_all_the_others():
    spec = described("a0")
    block = main_block(spec)
    for n in range(40):
        add(block, "sigmoid", f"s{n}", x="y0")
        add(block, "mul", f"a{n}", x="y0", y=f"s{n}")
        block.outputs.append(f"a{n}")
    diagnoses = explorer.load(spec).diagnose(observe=False).values()
    found = [[(reason.code, len(reason.nodes)) for reason in each.reasons] for each in diagnoses]
    assert found == [[("coreml-merged-sigmoid", 4)]] * 40


def test_quiet_is_for_one_thread():
    with warnings.catch_warnings(record=True, action="always") as heard, quietly():
        warnings.warn("ours", stacklevel=1)
        cell = Thread(target=warnings.warn, args=["a cell's"])
        cell.start()
        cell.join()
    assert [str(each.message) for each in heard] == ["a cell's"]


def test_an_edit_adds_no_body_that_was_absent():
    spec = described("y1")
    spec.neuralNetwork.arrayInputShapeMapping = 1
    new = spec.neuralNetwork.layers.add
    for body in (new().loop.bodyNetwork, new(input=["y0"]).branch.ifBranch):
        body.layers.add(input=["y0"], output=["y0"]).sin.SetInParent()
    new(input=["y0"], output=["y1"]).gelu.mode = 2
    session = explorer.load(spec)
    assert session.lower_all().sites
    assert session.draft.result.spec.neuralNetwork.layers[:2] == spec.neuralNetwork.layers[:2]
