import bz2
import gzip
import lzma
import random
import shutil
import subprocess
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.io.tar import BROKEN_LINK, SPARSE, Tar
from tests.messages import naming
from tests.tars import link, tar_bytes

IS_GNU_TAR = shutil.which("tar") and "GNU" in subprocess.getoutput("tar --version")


def scanned(data):
    return Tar("some.tar", len(data), lambda span: data[span.start : span.stop])


def files_in(data):
    found = scanned(data).files()
    return [
        (f.name, data[f.offset : f.offset + f.size] if f.offset > 0 else f.offset) for f in found
    ]


parts = st.text("ab é.=\n猫\udcff", min_size=1, max_size=70).map(lambda text: f"x{text}x")
names = st.lists(parts, min_size=1, max_size=4).map("/".join)
sizes = st.sampled_from([0, 1, 511, 512, 513, 9000, 40_000])


@given(
    st.lists(st.tuples(names, sizes), max_size=6),
    st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
)
def test_finds_what_tarfile_wrote(wanted, kind):
    members = [(name, bytes([number]) * size) for number, (name, size) in enumerate(wanted)]
    assert files_in(tar_bytes(members, format=kind)) == members


def test_reads_ustar_prefixes_global_headers_and_large_size_fields():
    members = [("a" * 90 + "/" + "b" * 90, b"one")]
    assert files_in(tar_bytes(members, format=tarfile.USTAR_FORMAT)) == members
    assert files_in(tar_bytes(members, pax_headers={"comment": "path=other"})) == members
    for kind in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        huge = tarfile.TarInfo("huge")
        huge.size = 1 << 34
        head, tail = huge.tobuf(kind), tar_bytes({"after": b"x"})

        def read(span, head=head, tail=tail):
            return head if span.start == 0 else tail[span.start - len(head) - (1 << 34) :]

        found = Tar("some.tar", len(head) + huge.size + len(tail), read).files()
        assert [(file.name, file.size) for file in found] == [("huge", 1 << 34), ("after", 1)]


def test_links_lead_to_members_and_never_to_the_disk():
    long = "d/" + "n" * 150
    members = {
        "d/early": link(tarfile.SYMTYPE, "../e/hard"),
        "e/too early": link(tarfile.LNKTYPE, long),
        f"./{long}": b"contents",
        "e/hard": link(tarfile.LNKTYPE, long),
        "e/outside": link(tarfile.SYMTYPE, __file__),
        "e/loop": link(tarfile.SYMTYPE, "loop"),
        "e/pipe": link(tarfile.FIFOTYPE, ""),
        "e/folder": link(tarfile.DIRTYPE, ""),
    }
    for kind in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        assert dict(files_in(tar_bytes(members, format=kind))) == {
            **dict.fromkeys([long, "d/early", "e/hard"], b"contents"),
            **dict.fromkeys(["e/too early", "e/outside", "e/loop"], BROKEN_LINK),
        }


@pytest.mark.skipif(not IS_GNU_TAR, reason="GNU tar is not installed")
@pytest.mark.parametrize("kind", ["gnu", "posix"])
def test_sparse_members_are_told_apart_and_stepped_over(tmp_path, kind):
    with open(tmp_path / "holes", "wb") as file:
        for place in range(40):
            file.seek(place << 16)
            file.write(b"x")
    (tmp_path / "plain").write_bytes(b"plain")
    command = ["tar", "-cS", "--hole-detection=raw", f"--format={kind}", "holes", "plain"]
    data = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    if len(data) > 1 << 20:
        pytest.skip("this file system has no holes")
    assert files_in(data) == [("holes", SPARSE), ("plain", b"plain")]


@pytest.mark.parametrize(
    ("pack", "advice"),
    [(gzip.compress, "gzip -d"), (bz2.compress, "bzip2 -d"), (lzma.compress, "xz -d")],
)
def test_a_compressed_tar_is_refused_with_the_way_out(pack, advice):
    with pytest.raises(ValueError, match=f"some.tar is compressed.*{advice}"):
        files_in(pack(tar_bytes({"a": b"a"})))


@pytest.mark.parametrize("data", [b"", b"PK\3\4" + bytes(600), b"<html>" * 200])
def test_other_files_are_not_tars(data):
    with pytest.raises(ValueError, match=naming("some.tar", "not a tar")):
        files_in(data)


def test_a_tar_may_end_after_any_whole_member_but_not_inside_one():
    members = [("first", b"1" * 700), ("é" * 80, b"2" * 512), ("third", b"3")]
    data, ends = tar_bytes(members), [1536, 3584, 4608]
    for length in range(512, 6000, 64):
        if length in ends or length > ends[-1]:
            assert files_in(data[:length]) == members[: sum(end <= length for end in ends)]
        else:
            with pytest.raises(
                ValueError, match=naming("some.tar", "damaged", "cut short", "member")
            ):
                files_in(data[:length])


@pytest.mark.skipif(not IS_GNU_TAR, reason="GNU tar is not installed")
@pytest.mark.parametrize("seed", range(40))
def test_links_and_a_missing_end_mark_give_what_gnu_tar_unpacks(tmp_path, seed):
    draw, members = random.Random(seed), []
    for number in range(10):
        name, target = (draw.choice(["", "", "./", "/"]) + draw.choice("abcd") for _ in range(2))
        members.append((name, link(tarfile.LNKTYPE, target) if number % 3 else b"%d" % number))
    members += [("soft", link(tarfile.SYMTYPE, "a")), ("e", link(tarfile.LNKTYPE, "soft"))]
    data = tar_bytes(members, format=tarfile.GNU_FORMAT)
    data = data[: -(-len(data.rstrip(b"\0")) // 512) * 512]
    subprocess.run(["tar", "-x"], input=data, cwd=tmp_path, capture_output=True, check=False)
    found = sorted(scanned(data).files(), key=lambda file: file.position)
    ours = {f.name.lstrip("/"): data[f.offset :][: f.size] for f in found if f.offset > 0}
    assert ours == {path.name: path.read_bytes() for path in tmp_path.iterdir() if path.exists()}


@pytest.mark.parametrize(
    ("damage", "message"),
    [(b"X", "valid header"), (bytes(512), "end mark")],
)
def test_a_damaged_header_is_not_taken_for_the_end(damage, message):
    data = bytearray(tar_bytes({"first": b"1", "second": b"2", "third": b"3"}))
    data[1024 : 1024 + len(damage)] = damage
    with pytest.raises(ValueError, match=naming(message, 1024, "member", "first")):
        files_in(bytes(data))


@given(st.integers(0, 3000), st.binary(min_size=1, max_size=8))
def test_damage_gives_files_or_a_value_error(place, damage):
    data = bytearray(tar_bytes({"é" * 80: b"1", "link": link(tarfile.LNKTYPE, "é" * 80)}))
    data[place : place + len(damage)] = damage
    try:
        outcome = len(files_in(bytes(data)))
    except ValueError as error:
        outcome = str(error).split()[0]
    assert outcome in (2, "some.tar")


@pytest.mark.parametrize(("size", "most_reads", "most_share"), [(100_000, 51, 0.1), (900, 6, 1.1)])
def test_large_members_are_stepped_over_and_small_ones_read_through(size, most_reads, most_share):
    data, spans = tar_bytes({str(n): b"x" * size for n in range(50)}), []
    tar = Tar("", len(data), lambda span: spans.append(span) or data[span.start : span.stop])
    assert len(list(tar.files())) == 50
    assert len(spans) <= most_reads + 1
    assert sum(map(len, spans)) < most_share * len(data)
