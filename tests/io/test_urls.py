import pytest

from stoker.io.urls import common_start, is_url, join_url, parent_and_name, strip_secrets


@pytest.mark.parametrize(
    ("location", "shown"),
    [
        ("https://me:secret@host:8080/a.jpg", "https://host:8080/a.jpg"),
        ("ftp://me:sec@ret@host/a.jpg", "ftp://host/a.jpg"),
        ("s3://key:sec/ret@bucket/a.jpg", "s3://bucket/a.jpg"),
        ("https://token@host/a.tar?X-Amz-Signature=sec/ret&b=c", "https://host/a.tar"),
        ("https://host/a.tar?secret", "https://host/a.tar"),
        ("zip://a.jpg::https://me:secret@host/b.zip?sig=secret", "zip://a.jpg::https://host/b.zip"),
        ("https://host/a.jpg?name=UTF-8''a b&ip=::1&sig=secret", "https://host/a.jpg"),
        ("zip://a?.jpg::https://host/b.zip?a/b=secret", "zip://a?.jpg::https://host/b.zip"),
        ("http://host:80/a@2x.png", "http://host:80/a@2x.png"),
        ("s3://bucket/what?.jpg", "s3://bucket/what?.jpg"),
        ("folder/a://me:b@c?d=e", "folder/a://me:b@c?d=e"),
    ],
)
def test_logins_and_queries_are_not_shown(location, shown):
    assert strip_secrets(location) == shown


@pytest.mark.parametrize(
    ("folder", "file"),
    [
        ("s3://bucket", "s3://bucket/a.jpg"),
        ("https://host/b?sig=1/2", "https://host/b/a.jpg?sig=1/2"),
        ("http://[::1]:80/b?ip=::1", "http://[::1]:80/b/a.jpg?ip=::1"),
        ("simplecache::s3://bucket/b", "simplecache::s3://bucket/b/a.jpg"),
        ("zip://::s3://bucket/b.zip", "zip://a.jpg::s3://bucket/b.zip"),
    ],
)
def test_a_name_goes_into_the_path(folder, file):
    assert is_url(folder)
    assert join_url(folder, "a.jpg") == file
    assert parent_and_name(file) == (folder, "a.jpg")


def test_the_common_start_is_whole_folders_of_one_scheme():
    assert common_start(["/a/b/c", "/a/bb"]) == "/a"
    assert common_start(["s3://a/b/c", "s3://a/bb"]) == "s3://a"
    assert common_start(["s3://a/b", "/a/b"]) == ""
