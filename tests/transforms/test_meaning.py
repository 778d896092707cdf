"""Small jobs in which features meet."""

from tests.support import read_all, run


def job(folder, config, **files):
    for name, text in files.items():
        (folder / f"{name}.csv").write_text(text)
    run({"inputs": str(folder / "log.csv"), "output": {"shuffle": False}} | config, folder / "out")
    return read_all(folder / "out")


def test_two_texts_share_a_chain_although_one_has_a_default(tmp_path):
    config = {
        "input_fields": [{"input_name": "user"}, {"input_name": "item", "default_val": "unknown"}],
        "preprocess": {"features": {"user": ["vocabulary"], "item": ["vocabulary"]}},
    }
    features, _, _ = job(tmp_path, config, log="user,item\nann,\nbob,pan\n")
    assert (features["user"].tolist(), features["item"].tolist()) == ([[3], [4]], [[4], [3]])
