"""Code pages, which chardet tells apart."""

import pytest

from tests.messages import naming
from tests.tables import CLEAN, samples, table

NAMES_IN = [
    ("cp1252", "éléphant zèbre chat"),
    ("cp1252", "Möwe Käfer"),
    ("cp1252", "niño niña"),
    ("cp1252", "maçã cão"),
    ("cp1252", "20° 30°"),
    ("cp1252", "£5-note £10-note"),
    ("cp1250", "żółw koń jeż"),
    ("cp1251", "кошка собака"),
    ("koi8-r", "кошка собака"),
    ("cp1253", "γάτα σκύλος"),
    ("cp1254", "köpek kuş balık"),  # noqa: RUF001
    ("cp1255", "חתול כלב"),
    ("cp1256", "قطة كلب"),
    ("cp874", "แมว สุนัข"),
    ("cp932", "ねこ いぬ"),
    ("cp949", "고양이 새"),
    ("cp950", "蘋果 香蕉"),
    ("gbk", "正常 缺陷 划痕"),
    ("utf-8", "猫 é"),
    ("utf-16-le", "猫 é"),
    ("utf-32", "猫 é"),
]


@pytest.mark.parametrize(("encoding", "text"), NAMES_IN)
def test_class_names_are_read_in_their_code_page(load, encoding, text):
    names = text.split()
    assert samples(load(table("label", *names).encode(encoding))) == list(enumerate(names, 1))


def test_one_word_far_down_decides(load):
    content = "file,label\n" + "001.png,cat\n" * 100_000 + "002.png,собака\n"
    assert load(content.encode("cp1251")).classes == ["cat", "собака"]


def test_a_character_across_two_blocks_is_still_utf_8(load):
    for padding in range(3):
        content = "file,label" + " " * padding + "\n" + f"001.png,{'猫' * 1000}\n" * 400
        assert load(content).classes == ["猫" * 1000]


@pytest.mark.parametrize(("encoding", "text"), [("gbk", "猫 狗"), ("cp1250", "kočka kůň")])
def test_too_little_evidence_is_an_error_that_encoding_settles(load, encoding, text):
    content = table("label", *text.split()).encode(encoding)
    with pytest.raises(ValueError, match="encoding="):
        load(content)
    assert samples(load(content, encoding=encoding)) == list(enumerate(text.split(), 1))


def test_encoding_overrules_what_is_detected(load):
    assert load(table("label", "café").encode("mac_roman"), encoding="mac_roman").classes == [
        "café"
    ]
    content = ('"file","label"\n001.png,é\n').encode("utf-8-sig")
    assert load(content, encoding="UTF8", image="file").classes == ["é"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN.encode() + b"004.png,caf\xe9\n", {}, naming("'café'", "UTF-8", "'caf\ufffd'")),
        (CLEAN.encode("cp1252") + "004.png,thé\n".encode(), {}, naming("'thé'", "UTF-8")),
        (CLEAN.encode("utf-16")[:-1], {}, "not valid utf-16"),
        (CLEAN.encode("cp1252"), {"encoding": "utf-8"}, naming("not valid utf-8", "001.png,caf")),
        (CLEAN, {"encoding": "ansi-ish"}, "encoding='ansi-ish'"),
        (bytes(range(1, 256)) * 4, {}, "is not text"),
    ],
    ids=range(6),
)
def test_undecodable_text_and_unknown_encodings_are_explained(load, content, options, message):
    with pytest.raises(ValueError, match=message):
        load(content, **options)
