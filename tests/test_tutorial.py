from support.snippets import python_blocks

import export


def test_the_tutorial_ends_with_a_verified_export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in python_blocks("docs/tutorial.md"):
        exec(block, names)
    assert [consumer["status"] for consumer in names["verification"]["consumers"].values()] == ["passed"] * 4
    assert sorted(names["run"].class_names()) == sorted(names["names"])
    assert export.evaluate(names["file"])["accuracy"] >= 90
    assert sum(each["class"] == "seven" for each in names["predictions"]) >= 0.9 * len(names["predictions"])
