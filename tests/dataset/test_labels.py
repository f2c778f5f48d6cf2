from pathlib import PurePosixPath

import numpy as np
import pytest

from npusim import NpusimError, UsageError
from npusim.dataset.labels import holds_class_names, labels_of_folders, read_class_names, read_labels
from npusim.dataset.scores import Accuracy, TopClass, ranked

NAMES = ["cat", "dog", "red fox"]
FILES = [PurePosixPath(name) for name in ("a.png", "b c.png", "more/d.jpg")]


@pytest.fixture
def written(tmp_path):
    def written(text):
        (path := tmp_path / "labels.txt").write_bytes(text.encode())
        return path

    return written


@pytest.mark.parametrize(
    "text",
    [
        "2\n0\n1",
        "\ufeff2\r\n0\r\n\r\n1\r\n\r\n",
        "label\n2.0\n0.0\n1.0\n",
        "2.000000000000000000e+00\n0.000000000000000000e+00\n1.000000000000000000e+00\n",
        "red fox\ncat\ndog\n",
        "file,class\nmore/d.jpg,1\na.png,2\nb c.png,0\nother.png,1\n",
        'My labels;;\n"a.png";"red fox";\n"b c.png";"cat";\n;;\n"more\\d.jpg";"dog";\n',
        "data/val/a.png\t2\ndata/val/b c.png\t0\ndata/val/more/d.jpg\t1\n",
        "2E+00,a.png\n0,b c.png\n1,d.jpg\n",
        ",file,note,Label\n0,a.png,,2\n1,b c.png,dim,0\n2,d.jpg,,1\n",
        "a.png red fox\nb c.png cat\nd.jpg  dog\n",
        "a, 2\nb c, 0\nd, 1\n",
    ],
)
def test_labels_as_people_save_them(written, text):
    assert read_labels(written(text), 3, 3, NAMES, FILES).tolist() == [2, 0, 1]


def test_accents_in_either_spelling(written):
    files = [PurePosixPath("cafe\u0301.png")]
    assert read_labels(written("caf\xe9.png,1"), 1, 3, (), files).tolist() == [1]


def test_a_space_between_file_and_class(written):
    assert read_labels(written("d.jpg 1\na.png 2\n"), 2, 3, (), FILES[::2]).tolist() == [2, 1]


@pytest.mark.parametrize(
    "array", [[2, 0, 1], [[2], [0], [1]], np.eye(3)[[2, 0, 1]], ["red fox", "cat", "dog"]]
)
def test_labels_in_an_array(tmp_path, array):
    np.save(tmp_path / "y.npy", array)
    assert read_labels(tmp_path / "y.npy", 3, 3, NAMES).tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2\n0\n", "2 labels for 3 samples"),
        ("1\n2\n0\n1\n", "4 labels for 3 samples"),
        ("1\n2\n3\n", "the label 3, and the classes go from 0 to 2"),
        ("1\n-1\n0\n", "the label -1"),
        ("1\n1.5\n0\n", "the label '1.5'"),
        ("cat\ncow\ndog\n", "'cow', which is none of --classes"),
        ("a.png,1\nd.jpg,2\n", "no label for b c.png"),
        ("a.png,1\na.png,2\n", "gives a.png two classes"),
        ("a.png,1,2\n", "2 cells beside a.png"),
    ],
)
def test_labels_that_cannot_be_right(written, text, message):
    with pytest.raises(NpusimError, match=message):
        read_labels(written(text), 3, 3, NAMES, FILES)


def test_an_order_that_is_unclear(written):
    with pytest.raises(UsageError, match="sort differently by name and by number"):
        read_labels(written("0\n1\n"), 2, 3, (), [PurePosixPath("10.png"), PurePosixPath("2.png")])


def test_names_that_are_digits(written):
    assert read_labels(written("1\n3\n"), 2, 3, ["1", "2", "3"]).tolist() == [0, 2]


@pytest.mark.parametrize("text", ["cat\ndog\nred fox", "\ufeff0 cat\r\n1 dog\r\n2 red fox\r\n\r\n"])
def test_class_names(written, text):
    assert read_class_names(written(text), 3) == NAMES
    assert holds_class_names(written(text), 3)
    with pytest.raises(
        UsageError, match="names 3 classes, and the model scores 4; is its first class the back"
    ):
        read_class_names(written(text), 4)


@pytest.mark.parametrize("text", ["2\n0\n1", "a,2\nb,0\nc,1", "a.png cat\nb.png dog\nc.png cat"])
def test_true_classes_are_not_taken_for_names(written, text):
    assert not holds_class_names(written(text), 3)


def test_as_many_samples_as_classes(written):
    assert not holds_class_names(written("cat\ndog\ncat"), 3, samples=3)
    assert holds_class_names(written("crane\ndog\ncrane"), 3, samples=50)  # as ImageNet has two


def test_folders_as_labels():
    files = [PurePosixPath(name) for name in ("dog/1.png", "red fox/night/1.png")]
    assert labels_of_folders(files, NAMES).tolist() == [1, 2]
    assert labels_of_folders(FILES, NAMES) is None
    with pytest.raises(UsageError, match=r"a\.png is in no folder"):
        labels_of_folders(files + FILES, NAMES)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "float32"])
def test_accuracy(dtype):
    scores = np.array([[9, 0, 5], [7, 7, 0], [0, 1, 2], [7, 7, 0]]) - 128 * (dtype == "int8")
    scores = scores.astype(dtype)
    assert ranked(scores, 2).tolist() == [[0, 2], [0, 1], [2, 1], [0, 1]]
    assert Accuracy.of(scores, [0, 1, 0, 0], 2) == Accuracy(samples=4, top_1=2, k=2, top_k=3, ties=2)
    assert TopClass.of(scores, scores[::-1]).differing == (1, 2)


def test_ties_for_the_last_of_the_best_places():
    """A confident softmax leaves all other classes at zero."""
    scores = np.tile(np.int8([-128, -128, -128, 127]), (4, 1))
    found = Accuracy.of(scores, [0, 1, 2, 3], 2)
    assert (found.top_k, found.ties, found.top_k_ties) == (2, 0, 3)
