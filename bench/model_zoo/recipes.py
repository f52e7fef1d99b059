"""For each project, stand-in data in its own format and the commands that train on it.

A recipe runs in a copy of its project. It writes the data, and returns its commands by name.
Where 1.8.5 cannot run a script as it is, a pair of commands gives it an edited copy.
"""

import io
import json
import pickle
import random
import re
from pathlib import Path

import numpy as np
from PIL import Image

WORDS = [f"w{index}" for index in range(120)]
RECIPES = {}


def recipe(function):
    RECIPES[function.__name__] = function
    return function


def write(name, content):
    """Write bytes, or lines of text."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, bytes):
        content = "".join(f"{line}\n" for line in content).encode()
    path.write_bytes(content)
    return name


def edit(name, target, replacements):
    text = Path(name).read_text(encoding="utf-8")
    for old, new in replacements.items():
        text = text.replace(old, new)
    return write(target, text.encode())


def configure(name, **settings):
    """Change every value of these keys in a YAML file."""
    text = Path(name).read_text()
    for key, value in settings.items():
        text = re.sub(rf"(?m)^( *{key}):.*", rf"\1: {value}", text)
    Path(name).write_text(text)


def sentence():
    return " ".join(random.choices(WORDS, k=random.randint(3, 9)))


def table(*columns, rows=200):
    return ["\t".join(column() for column in columns) for _ in range(rows)]


def bit():
    return random.choice("01")


def png(height, width):
    buffer = io.BytesIO()
    coarse = np.random.randint(0, 256, (height // 4, width // 4, 3), "uint8")
    Image.fromarray(coarse).resize((width, height)).save(buffer, "PNG")
    return buffer.getvalue()


def pictures(folder, count, height, width):
    return [Path(write(f"{folder}/{n}.png", png(height, width))).name for n in range(count)]


@recipe
def bert():
    write("vocab.txt", ["[PAD]", "[CLS]", "[SEP]", "[MASK]", "[UNK]", *WORDS])
    for part in "train", "dev":
        write(f"data/{part}.tsv", table(bit, bit, bit, sentence, sentence, rows=41))
    config = {
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "vocab_size": len(WORDS) + 5,
        "max_position_embeddings": 32,
        "type_vocab_size": 2,
        "hidden_act": "gelu",
        "hidden_dropout_prob": 0.1,
        "attention_probs_dropout_prob": 0.1,
        "initializer_range": 0.1,
    }
    write("config/bert_config.json", [json.dumps(config)])
    return {
        "mrpc": "run_classifier.py --task_name mrpc --data_dir data --vocab_path vocab.txt"
        " --use_cuda false --shuffle false --batch_size 4 --max_seq_len 32 --epoch 2"
        " --learning_rate 0.001 --do_test true"
    }


@recipe
def bmn():
    videos = {}
    for n in range(12):
        start = random.randrange(6)  # On the grid, or no proposal is positive and the loss is NaN.
        videos[f"v{n}"] = {
            "subset": "train" if n < 10 else "validation",
            "duration_second": 12,
            "annotations": [{"segment": [start, start + random.randint(3, 6)]}],
        }
        np.save(write(f"fix_feat_100/v{n}.npy", b""), np.random.randn(12, 400))
    write("activitynet_1.3_annotations.json", [json.dumps(videos)])
    configure("bmn.yaml", tscale=12, dscale=12, num_threads=1)
    return {"bmn": "train.py --use_gpu False --batch_size 2 --epoch 1"}


@recipe
def cycle_gan():
    names = pictures("data/cityscapes", 4, 286, 286)
    for part in "train", "test":
        write(f"data/cityscapes/{part}A.txt", names[:2])
        write(f"data/cityscapes/{part}B.txt", names[2:])
    return {"cycle_gan": "train.py"}


@recipe
def lac():
    write("conf/word.dic", [f"{n}\t{word}" for n, word in enumerate([*WORDS, "OOV"])])
    tags = Path("conf/tag.dic").read_text().split()[1::2]
    lines = []
    for _ in range(45):
        words = sentence().split()
        lines.append("\2".join(words) + "\t" + "\2".join(random.choices(tags, k=len(words))))
    for part in "train", "test":
        write(f"data/{part}.tsv", lines)
    return {"lac": "train.py --batch_size 4 --epoch 1"}


@recipe
def mnist():
    return {"mnist": "train.py --epoch 1"}


@recipe
def mobilenet():
    names = pictures("data", 40, 96, 96)
    for part in "train", "val":
        write(f"data/{part}_list.txt", [f"{name} {random.randrange(10)}" for name in names])
    return {
        version: f"train.py --model MobileNet{version} --use_gpu False --data_dir data --lr 0.001"
        " --class_dim 10 --crop_size 64 --resize_short_size 72 --reader_thread 1 --num_epochs 1"
        for version in ("V1", "V2")
    }


@recipe
def ocr_recognition():
    names = pictures("data", 4, 48, 64)
    labels = (random.choices(range(2, 95), k=random.randint(3, 6)) for _ in range(130))
    write("list", [f"64 48 {random.choice(names)} {','.join(map(str, each))}" for each in labels])
    return {
        "attention": "train.py --train_images data --train_list list --test_images data"
        " --test_list list --batch_size 4 --epoch_num 1 --eval_period 6 --save_model_period 6"
    }


@recipe
def ptb_lm():
    for part in "train", "valid", "test":
        write(f"data/ptb.{part}.txt", table(sentence, rows=340))
    return {"small": "ptb_dy.py --data_path data --use_gpu false --ce"}


@recipe
def reinforcement_learning():
    # 1.8.5 cannot mix NumPy values and variables in arithmetic.
    edited = edit("actor_critic.py", "edited.py", {"value[0][0]": "value.numpy()[0][0]"})
    return {"reinforce": "reinforce.py", "actor_critic": (edited, "actor_critic.py")}


@recipe
def resnet():
    return {"resnet50": "--crop 64 train.py --batch_size 16 --epoch 1"}


@recipe
def se_resnet():
    return {"se_resnext50": "--crop 40 train.py"}


@recipe
def sentiment():
    # Every net but bow asks for the truth of a batch, which both runtimes refuse.
    edit("nets.py", "nets.py", {"if label:": "if label is not None:"})
    write("senta_data/word_dict.txt", WORDS)
    for part in "train", "dev":
        write(f"senta_data/{part}.tsv", table(sentence, bit, rows=48))
    return {
        net: f"main.py --model_type {net}_net --use_cuda false --vocab_size {len(WORDS) + 1}"
        " --batch_size 8 --padding_size 10 --epoch 1 --validation_steps 6 --save_steps 6"
        for net in ("bow", "cnn", "gru", "bigru")
    }


@recipe
def seq2seq():
    for language in "en", "vi":
        write(f"vocab.{language}", ["<unk>", "<s>", "</s>", *WORDS])
        write(f"text.{language}", table(sentence, rows=80))
    size = len(WORDS) + 3
    return {
        name: f"train.py --attention {name == 'attention'} --src_lang en --tar_lang vi"
        " --vocab_prefix vocab --train_data_prefix text --eval_data_prefix text"
        f" --test_data_prefix text --src_vocab_size {size} --tar_vocab_size {size} --batch_size 4"
        " --num_layers 2 --hidden_size 32 --dropout 0.2 --init_scale 0.1 --max_epoch 1"
        for name in ("base", "attention")
    }


@recipe
def similarity_net():
    write("vocab", [f"{word}\t{n}" for n, word in enumerate(WORDS, 1)])
    write("pairwise", table(sentence, sentence, sentence, rows=48))
    write("pointwise", table(sentence, sentence, bit, rows=48))
    modes = {path.stem: path.stem.split("_")[1] for path in sorted(Path("config").glob("*.json"))}
    return {
        name: f"run_classifier.py --config_path config/{name}.json --task_mode {mode}"
        f" --train_data_dir {mode} --vocab_path vocab --do_train true --batch_size 8 --epoch 1"
        " --init_checkpoint= --output_dir out --do_valid true --valid_data_dir pointwise"
        " --validation_steps 6"
        for name, mode in modes.items()
    }


@recipe
def transformer():
    write("vocab", ["<s>", "<e>", "<unk>", *WORDS])
    write("pairs", table(sentence, sentence, rows=60))
    return {
        "transformer": "train.py --training_file pairs --validation_file pairs --use_cuda False"
        " --src_vocab_fpath vocab --trg_vocab_fpath vocab --batch_size 64 --d_model 32 --d_key 8"
        " --d_value 8 --n_head 4 --d_inner_hid 64 --n_layer 2 --warmup_steps 100 --epoch 1"
        " --save_step 6"
    }


@recipe
def tsm():
    videos = ((n, random.randrange(10), [png(72, 72) for _ in range(4)]) for n in range(20))
    names = [write(f"data/{video[0]}.pkl", pickle.dumps(video, protocol=2)) for video in videos]
    sizes = {"num_classes": 10, "seg_num": 4, "short_size": 72, "target_size": 64, "batch_size": 4}
    configure("tsm.yaml", filelist=write("list", names), num_reader_threads=1, **sizes)
    configure("tsm.yaml", learning_rate=0.0001)
    return {"tsm": "train.py --epoch 1"}


@recipe
def word2vec():
    write("text8.txt", table(sentence))
    # It has the spellings of 1.6, whose Embedding dropped the last axis of the ids.
    spellings = {
        "self.full_name(),": "",
        "to_variable(center_words": "to_variable(center_words[:, 0]",
        "to_variable(target_words": "to_variable(target_words[:, 0]",
        "=learning_rate": "=learning_rate, parameter_list=skip_gram_model.parameters()",
    }
    return {"skip_gram": (edit("word2vec.py", "edited.py", spellings), "word2vec.py")}


@recipe
def yolov3():
    names = pictures("dataset/coco/train2017", 6, 96, 96)
    images = [
        {"id": n, "file_name": name, "height": 96, "width": 96} for n, name in enumerate(names)
    ]
    boxes = [
        {
            "id": n,
            "image_id": n % len(names),
            "category_id": n % 3,
            "bbox": [random.randint(12, 46) for _ in range(4)],
            "area": 1,
        }
        for n in range(12)
    ]
    categories = [{"id": n, "name": str(n)} for n in range(3)]
    coco = {"images": images, "annotations": boxes, "categories": categories}
    write("dataset/coco/annotations/instances_train2017.json", [json.dumps(coco)])
    return {
        "yolov3": "train.py --use_gpu False --pretrain= --class_num 3 --batch_size 4 --max_iter 6"
        " --input_size 64 --random_shape False --use_multiprocess_reader False"
    }
