import stoker as library
from tests.commands import as_json, put, refused, stoker
from tests.messages import assert_names


def test_the_figures_are_the_librarys(photo_root, capsys):
    expected = library.stats(library.Images.from_folder(photo_root))
    assert as_json("stats", photo_root) == {
        "files": 20,
        "mean": list(expected.mean),
        "std": list(expected.std),
        "class_counts": {"cat": 10, "dog": 10},
    }
    printed = stoker("stats", photo_root).out
    assert printed.endswith(capsys.readouterr().out)
    assert_names(printed, "cat", 10, "###")


def test_an_unreadable_file_is_named_whatever_pillow_raises(tmp_path):
    whole = put(tmp_path, "a.png", compress_level=0).read_bytes()
    # A wrong length for the pixels' chunk, which Pillow meets with a SyntaxError.
    put(tmp_path, "b.png", whole[:33] + (999).to_bytes(4) + whole[37:])
    message = refused("stats", tmp_path)
    for part in ("b.png", "broken PNG", "stoker check"):
        assert part in message


def test_warnings_stay_out_of_the_json(tmp_path):
    put(tmp_path, "a.jpg")
    put(tmp_path, "b.raw", b"")
    assert as_json("stats", tmp_path)["files"] == 1
    assert "1 .raw" in stoker("stats", tmp_path, "--json").err
