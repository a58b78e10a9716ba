"""Delimited tables as people save them, and the targets that their cells give."""

import csv
import gzip
import io
import json
import math
import re
import unicodedata

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.errors import StokerWarning
from tests.internals import column_codes_of
from tests.messages import assert_names, naming
from tests.tables import CLEAN, EXPECTED, NAMES, samples, save, table

MESSY = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "whitespace": 'file  labels\n001.png\t"café dog"\n002.png\n 003.png   "dog N/A"\n',
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "decomposed": unicodedata.normalize("NFD", CLEAN),
    "titles": "sep=,\nMy labels, second draft\nBy,me\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,\n  \n"),
    "stray spaces": CLEAN.replace(",", " , ").replace("\n", "\xa0\0\n"),
    "header case": CLEAN.replace("file,labels", "FILE,LABELS"),
    "header repeated": CLEAN.replace("003", "file,labels\n003"),
    "comment": CLEAN.replace("003", "# checked\n003"),
    "trailing commas": CLEAN.replace("\n", ",,\n"),
    "short row": CLEAN.replace("002.png,", "002.png"),
    "no extension": CLEAN.replace(".png", ""),
    "extension case": CLEAN.replace(".png", ".PNG"),
    "windows paths": CLEAN.replace("00", "C:\\my data\\00"),
    "index": ",file,labels\n0,001.png,café dog\n1,002.png,\n2,003.png,dog N/A\n",
    "index without a name": "file,labels\n1,001.png,café dog\n2,002.png,\n3,003.png,dog N/A\n",
    "labels first": "labels;file\ncafé,dog;001.png\n;002.png\ndog, N/A;003.png\n",
    "python lists": table("y", "\"['café', 'dog']\"", "[]", "\"('dog', 'N/A')\""),
    "numpy lists": table("y", "['café' 'dog']", "", "['dog' 'N/A']"),
    "ticks": table("dog,N/A,café", "x,,X", ",,", "x,x,"),
    "truths": table("dog,N/A,café,is_valid", "TRUE,no,1,1", "false,0,0,1", "yes,1.0,0,0"),
    "row per label": "id,label\n001,dog\n003,N/A\n001,café\n003,dog\n001,dog\n",
    "json lines": '{"f": "001.png", "y": ["caf\\u00e9", "dog"]}\n\n{"f": "002.png"}\n'
    '{"Y": ["dog", "N/A"], "f": "003.png", "split": null}\n',
}


@pytest.mark.parametrize("kind", MESSY)
def test_a_messy_file_gives_what_the_clean_one_does(load, kind):
    dataset = load(MESSY[kind])
    assert dataset.classes == ["N/A", "café", "dog"]
    assert samples(dataset) == (EXPECTED[::2] if kind == "row per label" else EXPECTED)


@pytest.mark.parametrize(
    ("content", "options", "targets"),
    [
        (table("label", "N/A", "None"), {}, ["N/A", "None"]),
        (table("label", "007", "010"), {}, ["007", "010"]),
        (table("breed", "hot dog", "dog", "sea lion"), {}, ["hot dog", "dog", "sea lion"]),
        (table("label", "cat", "dog", "cat dog"), {}, [{"cat"}, {"dog"}, {"cat", "dog"}]),
        (table("y", "sea lion|cat", "sea lion"), {}, [{"sea lion", "cat"}, {"sea lion"}]),
        (table("y", "cat;", "dog;"), {}, [{"cat"}, {"dog"}]),
        (table("y", "a+b", "a"), {"separator": "+"}, [{"a", "b"}, {"a"}]),
        (table("labels", "a b", "a"), {"separator": ""}, ["a b", "a"]),
        (table("y", "a", ""), {"separator": "|"}, [{"a"}, set()]),
        (table("y", "a b", "c"), {"classes": ["c", "a b"]}, ["a b", "c"]),
        (table("Target", "16 0", "3"), {}, [{"0", "16"}, {"3"}]),
        (table("label", "1.0", "0.0"), {}, ["1", "0"]),
        (table("y", "1", "0"), {"classes": ["cat", "dog"]}, ["dog", "cat"]),
        (table("y", "ill", "well"), {"values": {"ill": 1, "well": 0}}, ["1", "0"]),
        (table("age", "31.0", "4.0"), {}, [31, 4]),
        (table("angle", "-3", "4"), {}, [-3, 4]),
        ("file;angle\n001.png;0,5\n002.png;-1,25\n", {}, [0.5, -1.25]),
        ("file;angle\n001.png;1,250\n", {"separator": ""}, [1.25]),
        (table("y,x", "0.5,2", "1,3"), {}, [[0.5, 2], [1, 3]]),
        (table("y,x", "0.5,2", "1,3"), {"labels": ["X", 1]}, [[2, 0.5], [3, 1]]),
        (table("point", '"[0.5, 2]"', '"[1, 3]"'), {}, [[0.5, 2], [1, 3]]),
        (table("y", '"[0, 1]"', '"[1, 1]"'), {"classes": ["a", "b"]}, [{"b"}, {"a", "b"}]),
        (table("a,b", "cat,dog", "dog,"), {"labels": ["a", "b"]}, [{"cat", "dog"}, {"dog"}]),
        (table("kind,Patient ID,set", "a,7,train", "b,8,test"), {}, ["a", "b"]),
        (table("bus,car,train", "0,0,1", "1,1,0"), {}, [{"train"}, {"bus", "car"}]),
        (table("price,Remarks", "0.5,fine", "2,"), {}, [0.5, 2]),
        ("001.png cat\n002.png dog\n", {}, ["cat", "dog"]),
        ("2\nb a\n001.png 1 -1\n002.png -1  1\n", {}, [{"b"}, {"a"}]),
        ("a,b,y\n001.png,002.png,x\n", {"image": "A", "labels": "y"}, ["x"]),
        ("id,label,Confidence\n001,a,1\n001,b,0\n002,b,1\n", {}, [{"a"}, {"b"}]),
    ],
)
def test_cells_give_targets_of_their_kind(load, content, options, targets):
    assert samples(load(content, **options)) == list(enumerate(targets, 1))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "lists no images"),
        ("file,label\n", {}, "lists no images"),
        (gzip.compress(CLEAN.encode(), mtime=0), {}, "Unpack it"),
        (b"\xd0\xcf\x11\xe0", {}, "Save.* xlsx"),
        (b"PK\x03\x04", {}, "xlsx workbook"),
        (b"PAR1", {}, "as Parquet"),
        ('{"f": "001.png"}\n{"f": \n', {}, "line 2.*not one.*JSON"),
        ('# notes\n{"f": "001.png"}\n', {}, "not valid JSON.*line 1"),
        (table("y", "a", '"b', "c"), {}, "line 3.*quote"),
        (table("y", '"a', 'b"', "c"), {}, "line 2.*quote"),
        (table("y", "a", "b,c", "d"), {}, "line 3.* 3 cells"),
        ("f a b\n001.png 1 0\n002.png 1\n003.png 0 0\n", {}, "line 3.* 2 cells"),
        ("a,b\n001.png,002.png\n", {}, naming("'a', 'b'", "image='a'")),
        ("a,b\nc,d\n", {}, naming("none", "column", "root=")),
        (table("kind,colour", "a,b"), {}, naming("'kind', 'colour'", "labels='kind'")),
        (table("whale_id", "w1"), {}, naming("'whale_id'", "identifier", "labels=[]")),
        (CLEAN, {"labels": "tags"}, naming("'tags'", "'file', 'labels'")),
        (CLEAN, {"labels": 2}, naming("labels=2", "2 columns")),
        (CLEAN, {"labels": "file"}, "names the images"),
        (CLEAN, {"classes": ["café", "dog"]}, naming("line 4", "classes=", "'N/A'")),
        (CLEAN, {"values": {"": 0}}, "holds class names"),
        (table("a,b", "0,1"), {"classes": ["a"]}, naming("classes=", "columns 'b'")),
        (table("a,a", "0,1"), {}, "two columns.*'a'"),
        (table("a,b", "0,1", ",1"), {}, naming("line 3", "blank", "values=")),
        (table("a,b,c,d", *["0,1,1,0"] * 4, "#REF!,1,0,0"), {}, "line 6.*'a' holds '#REF!'"),
        (table("label", "red car", "red bus", "old car", "old bus"), {}, "line 2.*separator="),
        (table("labels", *["sea lion", "tabby cat"] * 3), {}, "or several"),
        (
            table("labels", "a b", "b c", "a c", "a;b"),
            {},
            naming("line 5", "other cells", "separator="),
        ),
        (table("label", "a", '"b\nc"'), {}, "line 3.*or several"),
        (table("label", "a", ""), {}, "line 3.*is empty.*separator="),
        (table("label", "1", "-1"), {}, naming("line 3", "'-1'", "ids", "values=")),
        (table("label", "1", "N/A"), {}, naming("line 3", "'N/A'", "a number", "classes=")),
        (table("label", "1", "2", "3", "4", "5?"), {}, naming("line 6", "'5?'", "a number")),
        (table("y", "0.5", "1.5", "about 2"), {}, naming("line 4", "'about 2'", "a number")),
        (table("y", "12%", "15%"), {}, naming("line 2", "'12%'", "a number")),
        (table("y", "0.5", "1e99"), {}, naming("line 3", "'1e99'", "a number")),
        (table("y", "0.5"), {"classes": ["a"]}, "holds fractions"),
        (table("y", "[0.5 1]", "[2]"), {}, "line 3.* 2 numbers"),
        (table("price", '"1,250"'), {}, "decimals.*thousands"),
        (table("price", '"0,5"', "1.250"), {}, naming("line 3", "'1.250'", "thousands")),
        (table("y", "['a']", "['a' 'b"), {}, "line 3.*complete list"),
        (table("label", '"1,5"', "2"), {}, naming("'1,5'", "decimal", "ids", "separator=")),
        (table("label", "1", "250000"), {}, naming("line 3", "limit", 250_000)),
        ("file,y\na/001.png,x\nb/001.png,z\n", {}, naming("line 3", "same file", "root=")),
        (table("label", "\x1b[2J"), {"classes": ["a"]}, r"'\\x1b\[2J'"),
    ],
)
def test_errors_name_the_cause(load, content, options, message):
    with pytest.raises(ValueError, match=message):
        load(content, **options)


@pytest.mark.parametrize(
    "options", [{"values": [1]}, {"separator": 1}, {"image": 0.5}, {"classes": "dog"}]
)
def test_an_argument_of_the_wrong_type_is_named(load, options):
    with pytest.raises(TypeError, match=next(iter(options))):
        load(CLEAN, **options)


def test_input_past_the_limits_is_refused(load):
    long = "a" * 131_073
    for content in table("y", "a", long), '{"f": "001.png"}\n\n' + json.dumps({"y": long}):
        with pytest.raises(ValueError, match=naming("line 3", "cell", 131_072)):
            load(content)
    with pytest.raises(ValueError, match=naming("line 2", "longer")):
        load("file\n" + "a," * 8_000_001)
    with pytest.raises(ValueError, match=naming(25_000)):
        load(json.dumps([dict.fromkeys(range(25_001), "a")]))
    cells = ("|".join(f"c{row}x{n}" for n in range(10_000)) for row in range(26))
    with pytest.raises(ValueError, match=naming("line 27", 250_000)):
        load("file,y\n" + "".join(f"001.png,{cell}\n" for cell in cells))


def test_missing_files_are_reported_together(load):
    with pytest.raises(FileNotFoundError, match=naming(3, "4 files")) as caught:
        load("Title\nname,y\n009,a\n\n001,b\n,c\n008,a\n")
    listed = re.findall(r"line (\d+)\b.*('\d+'|empty)", str(caught.value))
    assert listed == [("3", "'009'"), ("6", "empty"), ("7", "'008'")]


def test_a_wrong_root_is_named(load, root):
    (root / "other").mkdir()
    with pytest.raises(FileNotFoundError, match="(?s)" + naming(3, "3 files", "root=")):
        load(CLEAN, root=root / "other")
    with pytest.raises(FileNotFoundError, match="not a folder"):
        load(CLEAN, root=root / "absent")


def test_a_name_that_fits_two_files_is_an_error(load, root):
    save(root / "002.bmp", 9)
    with pytest.raises(ValueError, match=r"line 3.*fits '002.bmp', '002.png'"):
        load("id\n001\n002\n")


@pytest.mark.parametrize(("on_disk", "in_table"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_names_match_in_either_unicode_form(load, root, on_disk, in_table):
    save(root / unicodedata.normalize(on_disk, "été/café au lait.png"), 9)
    content = "file,y\nété/café au lait.png,a\nD:\\x\\été\\café au lait,a\n"
    assert samples(load(unicodedata.normalize(in_table, content))) == [(9, "a"), (9, "a")]


def test_the_longest_suffix_wins(load, root):
    save(root / "val" / "001.png", 9)
    assert samples(load("/gone/val/001.png,a\n")) == [(9, "a")]


def test_no_image_is_opened(load, root):
    (root / "001.png").write_text("not an image")
    assert len(load(CLEAN)) == 3


@pytest.mark.parametrize("content", ["file\n001.png\n002.png\n", "001\n002\n", table("y", "", "")])
def test_a_table_of_images_alone_has_no_targets(load, content):
    dataset = load(content)
    assert (len(dataset), dataset.targets, dataset[1].shape) == (2, None, (3, 1, 1))


def test_given_classes_keep_their_ids(load):
    classes = ["dog", "cat", "bird"]
    assert load(table("y", "bird", "dog"), classes=classes).targets.tolist() == [2, 0]
    assert load(table("BIRD,dog", "1,0"), classes=classes).targets.tolist() == [[0, 0, 1]]


def test_values_can_mark_targets_as_unknown(load):
    assert load(table("label", "2", ""), values={"": -100}).targets.tolist() == [2, -100]
    row = load(table("a,b", ",1", "0,0"), values={"": math.nan})[0][1]
    torch.testing.assert_close(row, torch.tensor([math.nan, 1]), equal_nan=True)


def test_a_class_that_is_never_ticked_keeps_its_place(load):
    assert load(table("a,b,c", "x,,", ",,x")).targets.tolist() == [[1, 0, 0], [0, 0, 1]]


def test_classes_that_are_almost_alike_draw_a_warning(load):
    with pytest.warns(StokerWarning, match="'Dog', 'dog.'"):
        assert load(table("y", "dog.", "Dog")).classes == ["Dog", "dog."]
    assert load(table("y", "a", "A")).classes == ["A", "a"]


def test_repr_shows_what_was_inferred(load):
    dataset = load("Café\nid;angle;split\n001;0,5;train\n001;1;test\n".encode("cp1252"))
    inferred = [
        ["2 files", "numeric"],
        ["windows-1252"],
        ["semicolons"],
        ["title", "line 2"],
        ["not labels", "'split'"],
        ["labels", "'angle'"],
        ["decimal commas"],
        ["as numbers"],
        ["images", "'id'", "extensions"],
        [1, "repeat", "separate"],
    ]
    for line, facts in zip(repr(dataset).splitlines(), inferred, strict=True):
        assert_names(line, *facts)


def test_cells_keep_their_values_when_there_are_too_many_to_remember(load):
    count = 80_000
    rows = (f"{NAMES[n % 6]},{n % 70_000 / 4},{n % 70_000}\n" for n in range(count))
    dataset = load("file,y,user\n" + "".join(rows))
    assert torch.equal(dataset.targets, torch.arange(count) % 70_000 / 4)
    assert dataset.where(user=5).targets.tolist() == [1.25, 1.25]
    assert np.array_equal(column_codes_of(dataset, "user"), np.arange(count) % 70_000)


def test_written_tables_are_read_back(load):
    name = st.text("abé ,;\"'/", max_size=4).map(lambda text: f"x{text}{len(text)}")

    @settings(max_examples=60)
    @given(
        st.lists(st.sets(name, max_size=3), min_size=1, max_size=6).filter(any),
        st.sampled_from(",;\t|"),
        st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        st.sampled_from(["\n", "\r\n"]),
        st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        st.sampled_from([[], [["Title"], []]]),
        st.booleans(),
    )
    def check(labels, delimiter, encoding, newline, quoting, title, as_lists):
        cells = [repr(sorted(row)) if as_lists else "+".join(sorted(row)) for row in labels]
        text = io.StringIO()
        writer = csv.writer(text, delimiter=delimiter, lineterminator=newline, quoting=quoting)
        writer.writerows([*title, ["file", "y"], *zip(NAMES, cells, strict=False)])
        classes = sorted(set().union(*labels))
        options = {"separator": None if as_lists else "+", "classes": classes}
        # Made-up words say nothing of their code page.
        options["encoding"] = encoding if encoding == "cp1252" else None
        dataset = load(text.getvalue().encode(encoding), **options)
        assert samples(dataset) == list(enumerate(labels, 1))

    check()
