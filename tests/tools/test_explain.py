import stoker
from tests.messages import assert_names, explained_steps


def test_explain_prints_a_table_and_counts_what_really_happened(photos):
    loader = stoker.DataLoader(photos, 4, threads=3)
    list(loader)
    assert explained_steps(loader)[0][:3] == ("ImageFolder (20 files)", "native", 3)
    assert_names(loader.explain(), 20, "natively", 0, "Pillow", 0, "dataset")
    assert repr(loader.explain()) == str(loader.explain())
