"""Tiny data sets in the layouts of the real archives. Each function fills a cache folder."""

import gzip
import io
import pickle
import struct
import tarfile
import zipfile
import zlib

import numpy as np
from PIL import Image


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encoded(content))
    return str(path)


def encoded(content):
    return content.encode() if isinstance(content, str) else content


def tar(files, mode="w:gz"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(encoded(content))
            archive.addfile(member, io.BytesIO(encoded(content)))
    return buffer.getvalue()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def rar(files):
    """A RAR 4 archive without compression, which rarfile reads without an unrar program."""

    def block(kind, flags, fields):
        body = struct.pack("<BHH", kind, flags, 7 + len(fields)) + fields
        return struct.pack("<H", zlib.crc32(body) & 0xFFFF) + body

    parts = [b"Rar!\x1a\x07\x00", block(0x73, 0, bytes(6))]
    for name, text in files.items():
        data = text.encode()
        fields = len(data), len(data), 3, zlib.crc32(data), 0x3C210000, 20, 0x30, len(name), 0o644
        parts += [block(0x74, 0x8000, struct.pack("<IIBIIBBHI", *fields) + name.encode()), data]
    return b"".join(parts)


def idx(array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    return gzip.compress(header + array.tobytes())


def picture(pixels, kind="PNG", **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, **options)
    return buffer.getvalue()


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def mnist(home, count=130):
    for seed, part in enumerate(["train", "t10k"]):
        put(home / f"mnist/{part}-images-idx3-ubyte.gz", idx(noise(count, 28, 28, seed=seed)))
        put(home / f"mnist/{part}-labels-idx1-ubyte.gz", idx(noise(count, seed=seed) % 10))


def python2_batch(images, key, labels):
    """The pickle that Python 2 wrote: its strings are raw bytes."""

    def string(data):
        return pickle.BINSTRING + struct.pack("<I", len(data)) + data

    def plain(value):
        return pickle.dumps(value, protocol=2)[2:-1]

    dtype = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNN" + plain(-1) * 2 + b"K\x00tb"
    empty = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
    state = b"(K\x01" + plain(images.shape) + dtype + b"\x89" + string(images.tobytes()) + b"tb"
    return b"\x80\x02}(" + string(b"data") + empty + state + string(key) + plain(labels) + b"u."


def cifar(home):
    def batch(key, first):
        return python2_batch(noise(2, 3072, seed=first), key, [first, first + 1])

    ten = {"data_batch_2": 0, "test_batch": 2, "data_batch_1": 4}
    files = {f"cifar-10-batches-py/{name}": batch(b"labels", ten[name]) for name in ten}
    put(home / "cifar/cifar-10-python.tar.gz", tar({**files, "readme.html": "<html>"}))
    hundred = {"train": 50, "test": 98}
    files = {f"cifar-100-python/{name}": batch(b"fine_labels", hundred[name]) for name in hundred}
    put(home / "cifar/cifar-100-python.tar.gz", tar(files))


def uci_housing(home, rows=10):
    text = "".join(" " + "  ".join(map(str, row)) + "\n" for row in noise(rows, 14) / 4)
    return put(home / "uci_housing/housing.data", text)


REVIEWS = {
    "train/neg/0_1.txt": "Bad, bad film.<br />",
    "train/pos/1_9.txt": "A good film; GOOD café!\n",
    "train/pos/0_8.txt": "It's good café",
    "train/unsup/0_0.txt": "unlabelled unlabelled unlabelled",
    "test/pos/0_10.txt": "a film",
    "test/neg/0_2.txt": "bad plot",
}


def imdb(home, reviews=REVIEWS):
    files = {f"aclImdb/{name}": text for name, text in reviews.items()}
    put(home / "imdb/imdb%2FaclImdb_v1.tar.gz", tar(files))


def imikolov(home, train=" the cat <unk> \n the dog sat on <unk> \n", valid=" the cat \n"):
    files = {"./simple-examples/data/ptb.train.txt": train}
    files["./simple-examples/data/ptb.valid.txt"] = valid
    put(home / "imikolov/imikolov%2Fsimple-examples.tgz", tar(files))


RATINGS = "".join(f"{1 + n % 2}::{1 + n % 3 * 3}::{1 + n % 5}::97830{n}\n" for n in range(20))


def movielens(home, ratings=RATINGS):
    movies = "1::Toy Story (1995)::Comedy|Animation\n7::Café (Le) (1990)::Drama\n"
    files = {
        "ml-1m/movies.dat": (movies + "4::Toy (2000)::Comedy\n").encode("latin-1"),
        "ml-1m/users.dat": "1::F::1::10::48067\n2::M::56::16::70072\n",
        "ml-1m/ratings.dat": ratings,
    }
    put(home / "movielens/movielens%2Fml-1m.zip", zipped(files))


PROPS = "- (A0* *\n- *) *\nsay (V*) *\n- (A1* (A0*)\ngo *) (V*)\n\n- \n\ngo (V*)\n\n"


def conll05(home, props=PROPS):
    folder = "conll05st-release/test.wsj"
    words = b"The\nman\nsaid\nhe\nwent\n\nYes\n\nwent\n\n"
    files = {
        f"{folder}/words/test.wsj.words.gz": gzip.compress(words),
        f"{folder}/props/test.wsj.props.gz": gzip.compress(props.encode()),
    }
    put(home / "conll05st/conll05st-tests.tar.gz", tar(files))
    put(home / "conll05st/conll05st%2FwordDict.txt", "<unk>\nbos\neos\nman\nsaid\nhe\nwent\n")
    put(home / "conll05st/conll05st%2FverbDict.txt", "go\nsay\n")
    put(home / "conll05st/conll05st%2FtargetDict.txt", "B-V\nI-A1\nO\nB-A0\nI-A0\n")
    put(home / "conll05st/conll05st%2Femb", bytes(16 + 7 * 32 * 4))


def wmt14(home, train="le café\tthe cafe\nno tab\nle chat\tthe cat\n"):
    files = {
        "wmt14/src.dict": "<s>\n<e>\n<unk>\nle\ncafé\nchat\n",
        "wmt14/trg.dict": "<s>\n<e>\n<unk>\nthe\ncat\ncafe\n",
        "wmt14/train/train": train,
        "wmt14/test/test": "le\tcat\n",
        "wmt14/gen/gen": "café\tthe\n",
    }
    put(home / "wmt14/wmt14.tgz", tar(files))


def wmt16(home, train="two dogs\tzwei Hunde\nno tab\nbig dogs\tgroße Hunde\n"):
    files = {"wmt16/train": train, "wmt16/test": "two\tzwei\n", "wmt16/val": "cats\tHunde\n"}
    put(home / "wmt16/wmt16.tar.gz", tar(files))


OPINIONS = {
    "pos/b.txt": "fine",
    "pos/a.txt": "it's fine !\n",
    "neg/b.txt": "dull ... \ndull\n",
    "neg/a.txt": "so dull",
}


def sentiment(home, opinions=OPINIONS):
    files = {f"movie_reviews/{name}": text for name, text in opinions.items()}
    put(home / "corpora/movie_reviews.zip", zipped({**files, "movie_reviews/README": "about"}))


def letor(documents):
    """Lines for (relevance, query) pairs. Every feature of a document is its line's index."""
    return "".join(
        f"{relevance} qid:{query} {' '.join(f'{n}:{index}' for n in range(1, 47))} #docid = G\r\n"
        for index, (relevance, query) in enumerate(documents)
    )


def mq2007(home, train=((0, 10), (2, 10), (0, 10), (0, 11), (1, 12))):
    files = {"MQ2007/MQ2007/Fold1/train.txt": letor(train)}
    files["MQ2007/MQ2007/Fold1/test.txt"] = letor([(0, 5), (1, 5)])
    put(home / "MQ2007/7b6dbbe2-842c-11e4-a536-bcaec51b9163_MQ2007.rar", rar(files))


def flowers(home):
    from scipy.io import savemat

    reds = {n: np.full((30, 40, 3), (50 * n, 0, 0), np.uint8) for n in (4, 1, 3, 2)}
    files = {f"jpg/image_{n:05d}.jpg": picture(pixels, "JPEG") for n, pixels in reds.items()}
    put(home / "flowers/102flowers.tgz", tar(files))
    savemat(home / "flowers/imagelabels.mat", {"labels": np.uint8([[77, 1, 102, 5]])})
    parts = {"tstid": [1, 4], "trnid": [2], "valid": [3]}
    savemat(home / "flowers/setid.mat", {name: np.uint16([parts[name]]) for name in parts})


def voc2012(home):
    files = {}
    for seed, name in enumerate("ab"):
        files[f"JPEGImages/{name}.jpg"] = picture(np.full((4, 6, 3), (200, 0, 0), "u1"), "JPEG")
        mask, buffer = Image.fromarray(noise(4, 6, seed=seed)), io.BytesIO()
        mask.putpalette(noise(768).tolist())
        mask.save(buffer, "PNG")
        files[f"SegmentationClass/{name}.png"] = buffer.getvalue()
    for part, names in {"trainval": "b\na\n", "train": "a\n", "val": "b\n"}.items():
        files[f"ImageSets/Segmentation/{part}.txt"] = names
    archive = tar({f"VOCdevkit/VOC2012/{name}": data for name, data in files.items()}, "w")
    put(home / "voc2012/VOCtrainval_11-May-2012.tar", archive)
