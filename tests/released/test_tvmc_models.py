"""What `TVMCModel.save` wrote in a release. Every later release has to open it."""

from pathlib import Path

from baton import tvmc


def test_version_1_runs():
    model = tvmc.TVMCModel(model_path=Path(__file__).with_name("tvmc_model_v1.tar"))
    result = tvmc.run(tvmc.compile(model, "llvm"), "cpu", inputs={"x": [4.0, 5.0, 6.0]})
    assert result.get_output("output_0").tolist() == [4, 10, 18]
