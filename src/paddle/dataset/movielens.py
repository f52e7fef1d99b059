"""MovieLens 1M. A sample is `UserInfo.value() + MovieInfo.value() + [[2 * rating - 5]]`."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from paddle import _src
from paddle._src.dataset.archives import zip_files
from paddle._src.dataset.text import Record, records
from paddle._src.reader.types import Reader
from paddle.dataset import common

__all__ = [
    "age_table",
    "get_movie_title_dict",
    "max_job_id",
    "max_movie_id",
    "max_user_id",
    "movie_categories",
    "movie_info",
    "test",
    "train",
    "user_info",
]

URL = "https://dataset.bj.bcebos.com/movielens%2Fml-1m.zip"
MD5 = "c4d9eecfca2ab87c1945afe126590906"

age_table = [1, 18, 25, 35, 45, 50, 56]

# Filled on first use.
MOVIE_INFO: dict[int, "MovieInfo"] = {}
USER_INFO: dict[int, "UserInfo"] = {}
MOVIE_TITLE_DICT: dict[str, int] = {}
CATEGORIES_DICT: dict[str, int] = {}


class MovieInfo:
    """A film's id, categories and title."""

    def __init__(self, index: int | str, categories: list[str], title: str) -> None:
        self.index, self.categories, self.title = int(index), categories, title

    def value(self) -> list[Any]:
        """[id, category ids, title word ids]."""
        _load_catalogue()
        categories = [CATEGORIES_DICT[name] for name in self.categories]
        title = [MOVIE_TITLE_DICT[word] for word in self.title.lower().split()]
        return [self.index, categories, title]

    def __repr__(self) -> str:
        return f"<MovieInfo id({self.index}), title({self.title}), categories({self.categories})>"


class UserInfo:
    """A user's id, gender, place in `age_table` and job."""

    def __init__(self, index: int | str, gender: str, age: int | str, job_id: int | str) -> None:
        if int(age) not in age_table:
            raise ValueError(f"the age {age} is not one of {age_table}")
        self.index, self.is_male = int(index), gender == "M"
        self.age, self.job_id = age_table.index(int(age)), int(job_id)

    def value(self) -> list[Any]:
        """[id, 0 for male or 1 for female, age group, job]."""
        return [self.index, int(not self.is_male), self.age, self.job_id]

    def __repr__(self) -> str:
        gender, age = "M" if self.is_male else "F", age_table[self.age]
        return f"<UserInfo id({self.index}), gender({gender}), age({age}), job({self.job_id})>"


def train(rand_seed: int = 0, test_ratio: float = 0.1) -> Reader:
    """The ratings that `test` leaves, given the same arguments."""
    return lambda: _samples(rand_seed, test_ratio, is_test=False)


def test(rand_seed: int = 0, test_ratio: float = 0.1) -> Reader:
    """A random share of the ratings, the same one in every pass."""
    return lambda: _samples(rand_seed, test_ratio, is_test=True)


def movie_info() -> dict[int, MovieInfo]:
    """The films by id."""
    _load_catalogue()
    return MOVIE_INFO


def user_info() -> dict[int, UserInfo]:
    """The users by id."""
    _load_catalogue()
    return USER_INFO


def movie_categories() -> dict[str, int]:
    """The ids of the categories, in alphabetical order."""
    _load_catalogue()
    return CATEGORIES_DICT


def get_movie_title_dict() -> dict[str, int]:
    """The ids of the lower-case words in titles, in alphabetical order."""
    _load_catalogue()
    return MOVIE_TITLE_DICT


def max_movie_id() -> int:
    """The largest film id."""
    return max(movie_info())


def max_user_id() -> int:
    """The largest user id."""
    return max(user_info())


def max_job_id() -> int:
    """The largest job id."""
    return max(user.job_id for user in user_info().values())


def fetch() -> str:
    """Download the archive."""
    return common.download(URL, "movielens", MD5)


def convert(path: str) -> None:
    """Write the samples into a folder, for `reader.creator.recordio`."""
    common.convert(path, train(), 1000, "movielens_train")
    common.convert(path, test(), 1000, "movielens_test")


def unittest() -> None:
    """Read everything, and print the index of the last training and test sample."""
    print(*(sum(1 for _ in reader()) - 1 for reader in (train(), test())))


def _samples(seed: int, test_ratio: float, is_test: bool) -> Iterator[list[Any]]:
    _load_catalogue()
    draw = np.random.RandomState(seed).random_sample
    for user, movie, rating in _table("ratings", _parse_rating):
        if (draw() < test_ratio) == is_test:
            yield [*user.value(), *movie.value(), [2 * rating - 5]]


def _load_catalogue() -> None:
    if MOVIE_INFO:
        return
    movies = list(_table("movies", _parse_movie))
    USER_INFO.update({user.index: user for user in _table("users", _parse_user)})
    CATEGORIES_DICT.update(_numbered(name for movie in movies for name in movie.categories))
    MOVIE_TITLE_DICT.update(_numbered(" ".join(movie.title for movie in movies).lower().split()))
    MOVIE_INFO.update({movie.index: movie for movie in movies})


def _numbered(words: Iterable[str]) -> dict[str, int]:
    return {word: index for index, word in enumerate(sorted(set(words)))}


def _table(table: str, parse: Callable[[str], Record]) -> Iterator[Record]:
    name = f"ml-1m/{table}.dat"
    return records(zip_files(fetch(), name.__eq__, name)[name], name, parse, "latin-1")


def _parse_movie(line: str) -> MovieInfo:
    index, title, categories = line.split("::")
    return MovieInfo(index, categories.split("|"), re.sub(r"\(\d+\)$", "", title))


def _parse_user(line: str) -> UserInfo:
    index, gender, age, job, _postcode = line.split("::")
    return UserInfo(index, gender, age, job)


def _parse_rating(line: str) -> tuple[UserInfo, MovieInfo, float]:
    user, movie, rating, _time = line.split("::")
    try:
        return USER_INFO[int(user)], MOVIE_INFO[int(movie)], float(rating)
    except KeyError:
        raise ValueError(f"user {user} or film {movie} is not listed") from None


__getattr__ = _src.module_getattr(__name__)
