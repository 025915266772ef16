"""What each lesson's prose says, as code that runs in its kernel after its cells and answers.

`shown` holds the text of the lesson's outputs, and is checked from outside.
"""

from typing import NamedTuple


class Claims(NamedTuple):
    code: str
    shown: tuple[str, ...] = ()


CLAIMS = {
    "01": Claims(
        """
        assert [[n.op for n in s.members] for s in session.sites] == [["Mul", "Sigmoid", "Mul"]] * 4
        left = [site.reasons[0].code for site in efficientnet.sites if not site.decision]
        assert left == ["squeeze-excite"] * 4
        """,
        ("Passed: 4 sites", "4 sites: 4 fused", "Applied 13 sites"),
    ),
    "02": Claims(
        """
        assert [node.op for node in llama.sites[0].members] == ["Sigmoid", "Mul"]
        assert [node.op for node in large.preview(large.sites[0]).nodes] == ["QuickGelu"]
        """,
        ("23 has Swish: False", "24 has Swish: True", "float32[4000000]", "2 of 2 sites fused"),
    ),
    "03": Claims(
        """
        from explorer.playground.judging import right_guess

        quizzes = [each for each in Out.values() if isinstance(each, Playground)][:-1]
        assert [right_guess(each.session) for each in quizzes] == [
            "partly", "clean", "partly", "never", "partly", "approximate",
        ]
        assert "gate" in quizzes[2].text.splitlines()[2]
        assert playground.text.splitlines()[6].strip() == "y = Mul(shifted, gate)"
        assert [site.verdict for site in playground.session.sites] == ["textbook"]
        """
    ),
    "04": Claims(
        """
        assert "0.00949" not in errors.value
        slider.value = 1.702
        assert "0.00949" in errors.value
        assert np.float16(1.702).view(np.uint16) == 16079
        swept = half.sweep(half.sites[0])
        assert np.count_nonzero(swept.rounded_before != swept.rounded_after) > 2000
        tail = (sweep.x >= -20) & (sweep.x <= -15)
        for result in (sweep.before, sweep.after):
            assert np.abs(result - sweep.reference)[tail].max() < 1e-5
        assert subtle.first_divergence == "/layers.1/act/Mul_1_output_0"
        assert [output.status for output in subtle.outputs] == ["passed"]
        """,
        ("closest at alpha = 1.702", "is 1.7021484375", "Failed: `/layers.1/", "(alpha 1.7)"),
    ),
    "05": Claims(
        """
        assert len(session.sites) == 6
        assert session.check().first_divergence == "/halved/act/Mul_output_0"
        session.undo()
        assert session.check().passed
        assert session.diagnose()["/halved/act/Mul_output_0"].repairable
        pasted = explorer.Playground(reproducer.text).session
        assert [each.reasons[0].code for each in pasted.diagnose().missed] == [
            "shared-intermediate"
        ]
        """,
        ("'QuickGelu': 1", "'QuickGelu': 3", "'QuickGelu': 4", "Passed: 2", "values change by"),
    ),
    "06": Claims(
        """
        assert len(session.partitions(with_swish)) == 1
        session.target = "onnxruntime"
        assert len(session.partitions(with_swish)) == 14
        cut = len(session.partitions(without=["QuickGelu"], observe=False))
        session.undo()
        assert len(session.partitions(without=["QuickGelu"], observe=False)) < cut
        """,
        ("1 partition on", "14 partitions on", "received: 14", "lowered: 1\n", "Passed: 13"),
    ),
    "07": Claims(
        """
        assert {each.sites[0].label for each in sessions.values()} == {"QuickGELU"}
        assert [ir for ir, answer in answers.items() if answer.fuses] == ["ONNX"]
        fused.value = True
        assert {each.sites[0].decision for each in sessions.values()} == {"applied"}
        fused.value = False
        assert not any(each.decisions for each in sessions.values())
        sites.select(session.sites[1])
        assert graph.selection is plot.selection is session.sites[1]
        button.click()
        assert [site.decision for site in session.sites] == [None, "applied"]
        """,
        ("->  QuickGelu", "->  gelu", "->  linalg.generic", "math.exp"),
    ),
    "08": Claims(
        """
        ops = [node.op_type for node in session.result().graph.node]
        assert ops == ["Gemm", "QuickGelu", "Gemm", "Softsign"]
        assert playground.text.splitlines()[5:7] == [
            "  share = Reciprocal(sum)", "  y = Mul(x, share)",
        ]
        assert not playground.error and not playground.session.sites
        playground.text = playground.text.replace("{1.01}", "{1}")
        assert [site.activation for site in playground.session.sites] == ["softsign"]
        """,
        ("1 site: 1 textbook", "Passed: 2 sites", "Replayed 2 sites"),
    ),
}
