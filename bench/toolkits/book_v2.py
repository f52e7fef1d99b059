"""Train the v2 chapters of the book from their Python 2 source, unedited, on stand-in data.

    python book_v2.py CHECKOUT [CHAPTER ...]

The checkout is PaddlePaddle/book at 82cf779, and a chapter is a number from 1 to 8. Each `train.py`
runs to its end, through its tests, saving and inference, with training cut to a few batches.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))
import stand_in_data

BATCHES = 3
# Python 2 as well. `run_module` loads train.py as any other of the project's files.
DRIVER = """
import itertools, runpy, sys
import paddle.v2 as paddle

def train(self, reader, num_passes, event_handler, feeding=None, plain=paddle.trainer.SGD.train):
    def batches():
        return itertools.islice(itertools.cycle(reader()), int(sys.argv[2]))

    def handle(event):
        if isinstance(event, paddle.event.EndIteration):
            print >>costs, event.cost
        event_handler(event)

    with open("costs", "w") as costs:
        plain(self, batches, 1, handle, feeding)

paddle.trainer.SGD.train = train
paddle.dataset.common.DATA_HOME = sys.argv[3]
sys.path.insert(0, sys.argv[1])
runpy.run_module("train", run_name="__main__", alter_sys=True)
"""


def make_data(home):
    """The tests' archives, grown where a chapter counts on the size of the real ones."""
    stand_in_data.uci_housing(home, rows=30)
    stand_in_data.mnist(home)
    stand_in_data.cifar(home)
    stand_in_data.imikolov(home, *[" the cat sat on the mat \n" * 60] * 2)
    stand_in_data.imdb(
        home, {name: f"{text} " * 99 for name, text in stand_in_data.REVIEWS.items()}
    )
    stand_in_data.wmt14(home)
    movies = {
        "ml-1m/movies.dat": "1::Toy Story (1995)::Comedy|Animation\n345::Toy (2000)::Drama\n",
        "ml-1m/users.dat": "1::F::1::10::48067\n234::M::56::16::70072\n",
        "ml-1m/ratings.dat": "1::1::5::0\n234::345::2::0\n1::345::4::0\n" * 9,
    }
    stand_in_data.put(home / "movielens/movielens%2Fml-1m.zip", stand_in_data.zipped(movies))
    stand_in_data.conll05(home)
    words = ["<unk>", "bos", "eos", "man", "said", "he", "went", *map(str, range(44068 - 7))]
    vectors = (stand_in_data.noise(len(words), 32) / 255 - 0.5).astype("float32")
    stand_in_data.put(home / "conll05st/conll05st%2FwordDict.txt", "\n".join(words))
    stand_in_data.put(home / "conll05st/conll05st%2Femb", bytes(16) + vectors.tobytes())


def train(chapter, home):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "driver.py").write_text(DRIVER)
        run = sys.executable, "-m", "refluid", "run", "--python2"
        command = [*run, "driver.py", chapter, str(BATCHES), home]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            print(f"{chapter.name}: failed\n{done.stderr}")
            return False
        costs = [float(cost) for cost in Path(folder, "costs").read_text().split()]
    last_line = done.stdout.strip().splitlines()[-1]
    print(f"{chapter.name}: costs", *(f"{cost:.4g}" for cost in costs), "|", last_line, flush=True)
    return len(costs) == BATCHES and all(map(math.isfinite, costs))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=os.path.abspath)
    parser.add_argument("chapters", nargs="*", type=int, default=range(1, 9))
    options = parser.parse_args()
    scripts = {
        int(each.parent.name[:2]): each for each in Path(options.checkout).glob("0*/train.py")
    }
    if missing := [number for number in options.chapters if number not in scripts]:
        parser.error(f"{options.checkout} has no train.py for the chapters {missing}")
    with tempfile.TemporaryDirectory() as home:
        make_data(Path(home))
        passed = [train(scripts[number].parent, home) for number in options.chapters]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
