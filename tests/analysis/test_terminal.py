import io

from simulated import scored

from gridtrain.analysis.terminal import print_results
from gridtrain.analysis.verdict import verdict


def printed(run, encoding="utf-8"):
    file = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    print_results(run, file)
    return file.buffer.getvalue().decode(encoding)


def test_the_table_and_then_the_verdict():
    run = scored({"lr": [1.0, 0.1], "seed": [0, 2]}, lambda s: None if s["lr"] == 1 else s["seed"])
    text = printed(run)
    header, _, best, worst = (line.split() for line in text.splitlines()[:4])
    assert header == ["rank", "lr", "val_loss", "seeds", "diverged"]
    assert (best, worst) == (["1", "0.1", "1", "±", "1.4", "2", "0"], ["2", "1", "-", "2", "2"])
    assert text.endswith(f"\n\n{verdict(run)}\n")


def test_a_pipe_gets_whole_cells_and_the_top_rows(monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    text = printed(scored({"name": ["x" * 300 + str(i) for i in range(30)]}, lambda s: 1))
    assert "x" * 300 + "23 " in text
    assert "and 6 more configs in summary.csv" in text


def test_labels_are_neither_markup_nor_control_codes():
    labels = ["[bold]a[/red]", ":smile:", "\x1b[2Jb\nc"]
    text = printed(scored({"[/x]\x07": labels}, lambda s: 1))
    assert all(part in text for part in ("[/x]\\x07", *labels[:2], "\\x1b[2Jb\\nc"))
    assert text.replace("\n", "").isprintable()


def test_an_ascii_terminal():
    text = printed(scored({"name": ["é", "b"], "seed": [0, 2]}, lambda s: s["seed"]), "ascii")
    assert "1 +/- 1.4" in text
    assert "\\xe9" in text


def test_never_is_spelt_out():
    race = {"rank_by": "steps_to_target", "target.metric": "val_loss", "target.value": 0}
    text = printed(scored({"k": [0, 5], "seed": [0, 1]}, lambda s: s["k"] + s["seed"], race))
    assert "10 (1 never)" in text.splitlines()[2]
    assert "never" in text.splitlines()[3].split()
