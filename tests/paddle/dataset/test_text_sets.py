"""The expected values are what 1.8.5 gives for the same archives, with its sets sorted."""

import pickle

import numpy as np
import pytest

import stand_in_data
from paddle.dataset import conll05, imdb, imikolov, movielens, sentiment, wmt14, wmt16
from refluid.errors import FormatError

pytestmark = pytest.mark.filterwarnings("ignore:Using .* MD5")


def test_imdb(home):
    stand_in_data.imdb(home)
    words = imdb.word_dict(cutoff=1)
    assert list(words) == [b"bad", b"good", b"a", "café".encode(), b"film", "<unk>"]
    expected = [([2, 1, 4, 1, 3], 0), ([5, 1, 3], 0), ([0, 0, 5], 1)]
    assert list(imdb.train(words)()) == expected
    assert list(imdb.test({"film": 1, "<unk>": 0})()) == [([0, 1], 0), ([0, 0], 1)]


def test_a_word_is_found_as_str_and_as_bytes(home):
    stand_in_data.imdb(home)
    words = pickle.loads(pickle.dumps(imdb.word_dict(cutoff=1)))
    assert (words["café"], words.get("bad", 9), words[b"<unk>"]) == (3, 0, 5)
    assert "good" in words.copy()
    assert "plot" not in words
    assert words.get("plot", 9) == 9
    with pytest.raises(KeyError, match="plot"):
        words["plot"]


def test_imikolov(home):
    stand_in_data.imikolov(home)
    words = imikolov.build_dict(1)
    assert list(words.items()) == [("<e>", 0), ("<s>", 1), ("the", 2), ("cat", 3), ("<unk>", 4)]
    assert list(imikolov.test(words, 3)()) == [(1, 2, 3), (2, 3, 0)]
    assert list(imikolov.train(words, 7)()) == [(1, 2, 4, 4, 4, 4, 0)]
    assert list(imikolov.train(words, 4, imikolov.DataType.SEQ)()) == [([1, 2, 3, 4], [2, 3, 4, 0])]
    assert len(list(imikolov.train(words, -1, imikolov.DataType.SEQ)())) == 2
    with pytest.raises(ValueError, match="data_type"):
        imikolov.train(words, 3, "SEQ")


def test_movielens(home):
    stand_in_data.movielens(home)
    assert movielens.movie_categories() == {"Animation": 0, "Comedy": 1, "Drama": 2}
    assert list(movielens.get_movie_title_dict()) == ["(le)", "café", "story", "toy"]
    assert (movielens.max_movie_id(), movielens.max_user_id(), movielens.max_job_id()) == (7, 2, 16)
    assert repr(movielens.user_info()[2]) == "<UserInfo id(2), gender(M), age(56), job(16)>"
    assert list(movielens.test()()) == [
        [1, 1, 0, 10, 7, [2], [1, 0], [5.0]],
        [2, 0, 6, 16, 1, [1, 0], [3, 2], [-3.0]],
        [1, 1, 0, 10, 4, [1], [3], [-1.0]],
    ]
    assert len(list(movielens.train()())) == 17


def test_movielens_leaves_numpys_generator_alone(home):
    stand_in_data.movielens(home)
    np.random.seed(5)
    list(movielens.train()())
    assert np.random.random() == np.random.RandomState(5).random_sample()


def test_movielens_names_a_bad_line(home):
    stand_in_data.movielens(home, "1::1::5::0\r\n\r\n1::99::5::0\r\n")
    with pytest.raises(FormatError, match=r"ratings\.dat, line 3: user 1 or film 99"):
        list(movielens.train()())


def test_conll05(home):
    stand_in_data.conll05(home)
    assert list(conll05.get_dict()[2]) == ["B-A0", "I-A0", "B-A1", "I-A1", "B-V", "I-V", "O"]
    said, went, alone = conll05.test()()
    repeated = [[index] * 5 for index in (0, 3, 4, 5, 6, 1)]
    assert said == ([0, 3, 4, 5, 6], *repeated, [1, 1, 1, 1, 1], [0, 1, 4, 2, 3])
    assert [field[0] for field in went[1:7]] == [4, 5, 6, 2, 2, 0]
    assert went[7:] == ([0, 0, 1, 1, 1], [6, 6, 6, 0, 4])
    assert alone == ([6], [1], [1], [6], [2], [2], [0], [1], [4])
    assert conll05.get_embedding().endswith("conll05st%2Femb")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [("(A0* *", "A0 *", "'A0'"), ("(A0* *", "(A0*", "one column"), ("go (V*)", "", "of lines")],
)
def test_conll05_refuses_damaged_roles(home, old, new, cause):
    stand_in_data.conll05(home, stand_in_data.PROPS.replace(old, new))
    with pytest.raises(FormatError, match=cause):
        list(conll05.test()())


def test_a_dictionary_saved_on_windows(tmp_path):
    path = stand_in_data.put(tmp_path / "words", "\ufeff<unk>\r\ncafé\r\n\r\n")
    assert conll05.load_dict(path) == {"<unk>": 0, "café": 1}
    with pytest.raises(FormatError, match="is empty"):
        conll05.load_dict(stand_in_data.put(tmp_path / "words", ""))


def test_wmt14(home):
    stand_in_data.wmt14(home)
    assert list(wmt14.train(5)()) == [
        ([0, 3, 4, 1], [0, 3, 2], [3, 2, 1]),
        ([0, 3, 2, 1], [0, 3, 4], [3, 4, 1]),
    ]
    assert list(wmt14.test(9)()) == [([0, 3, 1], [0, 4], [4, 1])]
    assert list(wmt14.gen(9)()) == [([0, 4, 1], [0, 3], [3, 1])]
    assert wmt14.get_dict(4)[1] == {0: "<s>", 1: "<e>", 2: "<unk>", 3: "the"}
    assert wmt14.get_dict(9, reverse=False)[0]["chat"] == 5


def test_wmt14_drops_long_pairs(home):
    lengths = [(78, 80), (79, 1), (1, 81)]
    stand_in_data.wmt14(home, "".join(f"{'le ' * a}\t{'the ' * b}\n" for a, b in lengths))
    assert [list(map(len, sample)) for sample in wmt14.train(9)()] == [[80, 81, 81]]


def test_wmt16(home):
    stand_in_data.wmt16(home)
    assert list(wmt16.get_dict("de", 99)) == ["<s>", "<e>", "<unk>", "Hunde", "zwei", "große"]
    assert list(wmt16.train(5, 4)()) == [
        ([0, 4, 3, 1], [0, 2, 3], [2, 3, 1]),
        ([0, 2, 3, 1], [0, 2, 3], [2, 3, 1]),
    ]
    assert list(wmt16.validation(4, 5, "de")()) == [([0, 3, 1], [0, 2], [2, 1])]
    assert (home / "wmt16/en_5.dict").read_text() == "<s>\n<e>\n<unk>\ndogs\ntwo\n"
    with pytest.raises(ValueError, match="'fr'"):
        wmt16.test(5, 5, "fr")


def test_wmt16_prefers_a_saved_dictionary(home):
    stand_in_data.put(home / "wmt16/en_4.dict", "<s>\n<e>\n<unk>\nbig\n")
    assert wmt16.get_dict("en", 4, reverse=True)[3] == "big"


def test_a_blank_line_in_a_word_list_takes_an_id_and_is_reported(home):
    path = stand_in_data.put(home / "wmt16/en_5.dict", "<s>\n<e>\n<unk>\n \nbig\n\n")
    for load in (lambda: wmt16.get_dict("en", 5), lambda: conll05.load_dict(path)):
        with pytest.warns(UserWarning, match=r"en_5\.dict, line 4"):
            assert load()["big"] == 4


def test_sentiment(home, monkeypatch):
    stand_in_data.sentiment(home)
    monkeypatch.setattr(sentiment, "NUM_TRAINING_INSTANCES", 3)
    words = ["dull", "fine", "so", "...", "it", "'", "s", "!"]
    assert sentiment.get_word_dict() == list(zip(words, range(8)))
    assert sentiment.sort_files() == ["neg/a.txt", "pos/a.txt", "neg/b.txt", "pos/b.txt"]
    assert list(sentiment.train()) == [([2, 0], 0), ([4, 5, 6, 1, 7], 1), ([0, 3, 0], 0)]
    assert list(sentiment.test()) == [([1], 1)]
