from stoker.tools.text import table


def test_tables_align_wide_characters_and_numbers():
    assert table([("猫", 1), ("abc", 100)], right=[1]) == "猫     1\nabc  100"
