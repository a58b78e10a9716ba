import pickle

import numpy as np
import pytest
from PIL import Image

from stoker import Images
from tests.internals import column_codes_of
from tests.messages import naming

TABLE = """file,label,is_valid,Patient ID,fold,site
0.png,0,False,007,1.0,Zürich
1.png,1,TRUE,7,2,Bern
2.png,2,0,007,1,Zu\u0308rich
3.png,3,yes,12,"0,5",
"""


@pytest.fixture
def dataset(tmp_path):
    for number in range(4):
        Image.new("L", (1, 1), number).save(tmp_path / f"{number}.png")
    (tmp_path / "table.csv").write_text(TABLE, "utf-8")
    return Images.from_table(tmp_path / "table.csv")


@pytest.mark.parametrize(
    ("wanted", "rows"),
    [
        ({"is_valid": False}, [0, 2]),
        ({"IS_VALID": np.True_}, [1, 3]),
        ({"fold": 1}, [0, 2]),
        ({"fold": [0.5, 2]}, [1, 3]),
        ({"fold": np.array([2])}, [1]),
        ({"fold": range(1, 3)}, [0, 1, 2]),
        ({"fold": []}, []),
        ({"patient_id": "007"}, [0, 2]),
        ({"Patient ID": 7}, [0, 1, 2]),
        ({"site": "Zürich"}, [0, 2]),
        ({"site": ["bern", None]}, [1, 3]),
        ({"is_valid": True, "fold": 2}, [1]),
    ],
)
def test_values_match_cells_as_a_reader_would_match_them(dataset, wanted, rows):
    part = dataset.where(**wanted)
    assert part.targets.tolist() == rows
    assert [round(part[i][0].max().item() * 255) for i in range(len(part))] == rows
    assert part.classes == dataset.classes


def test_a_part_can_be_pickled_and_narrowed_further(dataset):
    part = pickle.loads(pickle.dumps(dataset.where(is_valid=True)))
    assert part.where(site="Bern").targets.tolist() == [1]
    assert len(part.where(site="Zürich")) == 0


def test_codes_are_equal_where_cells_are(dataset):
    assert column_codes_of(dataset, "patient_id").tolist() == [0, 1, 0, 2]
    assert column_codes_of(dataset, "site").tolist() == [0, 1, 0, 2]
    assert column_codes_of(dataset.where(is_valid=True), "site").tolist() == [0, 1]


def test_errors_list_what_there_is(dataset):
    with pytest.raises(ValueError, match=r"no column 'valid'.*'label', 'is_valid'"):
        dataset.where(valid=True)
    with pytest.raises(ValueError, match=naming("no row", "'Basel'", "'Zürich', 'Bern'")):
        dataset.where(site=["Bern", "Basel"])
    with pytest.raises(TypeError, match="needs a column"):
        dataset.where()
    with pytest.raises(ValueError, match=r"not.* a table"):
        Images(np.zeros((1, 2, 2), np.uint8)).where(fold=1)


@pytest.mark.usefixtures("dataset")
def test_merged_rows_keep_the_columns_that_they_agree_on(tmp_path):
    (tmp_path / "rows.csv").write_text("file,label,fold\n0.png,a,1\n1.png,a,2\n0.png,b,1\n")
    merged = Images.from_table(tmp_path / "rows.csv")
    assert merged.where(fold=1).targets.tolist() == [[1, 1]]
    with pytest.raises(ValueError, match=naming("'label'", "differs")):
        merged.where(label="a")
