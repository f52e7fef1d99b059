"""Fine-tune, evaluate, export and predict with ERNIE's own scripts, on a tiny model and data.

    python ernie.py CHECKOUT [--python PYTHON]

The checkout is PaddlePaddle/ERNIE at the branch `repro`. With `--python`, an interpreter that has
Fluid 1.8.5 prints the figures to compare with. `--keep FOLDER` leaves the data and weights there.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

# Its readers split Chinese text into characters.
WORDS = [chr(0x4E00 + number) for number in range(30)]
CONFIG = {
    "attention_probs_dropout_prob": 0.0,
    "hidden_act": "gelu",
    "hidden_dropout_prob": 0.0,
    "hidden_size": 32,
    "initializer_range": 0.2,
    "max_position_embeddings": 32,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "type_vocab_size": 2,
    "vocab_size": len(WORDS) + 5,
}
SHARED = "--use_cuda=false --ernie_config_path=config.json --vocab_path=vocab.txt --max_seq_len=16"
TRAINING = "--batch_size=4 --epoch=2 --skip_steps=1 --random_seed=1 --learning_rate=1e-3"


def write_data():
    random.seed(1)
    Path("config.json").write_text(json.dumps(CONFIG))
    tokens = ["[PAD]", "[CLS]", "[SEP]", "[MASK]", "[UNK]", *WORDS]
    Path("vocab.txt").write_text("".join(f"{word}\t{at}\n" for at, word in enumerate(tokens)))
    sentences = [random.choices(WORDS, k=random.randint(3, 9)) for _ in range(16)]
    rows = (f"{' '.join(words)}\t{len(words) % 2}\n" for words in sentences)
    Path("classes.tsv").write_text("".join(["text_a\tlabel\n", *rows]))
    rows = (
        "\2".join(words) + "\t" + "\2".join("BIO"[ord(word) % 3] for word in words) + "\n"
        for words in sentences
    )
    Path("tags.tsv").write_text("".join(["text_a\tlabel\n", *rows]))
    Path("tags.json").write_text(json.dumps({"B": 0, "I": 1, "O": 2}))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    scripts = options.checkout.resolve() / "ernie"
    variables = os.environ | {"CPU_NUM": "1", "REFLUID_REMOVED_NAMES": "1"}

    def run(script, *arguments):
        words = " ".join([SHARED, *arguments]).split()
        subprocess.run([options.python, scripts / script, *words], env=variables, check=True)

    def sets(file):
        return " ".join(f"--{part}_set={file}" for part in ("train", "dev", "test"))

    with tempfile.TemporaryDirectory() as folder:
        os.chdir(options.keep or folder)
        write_data()
        run("run_classifier.py", TRAINING, sets("classes.tsv"), "--save_steps=8 --enable_ce")
        run("infer_classifyer.py", "--init_checkpoint=checkpoints/step_8 --predict_set=classes.tsv")
        tagging = "--num_labels=3 --label_map_config=tags.json --checkpoints=tagger"
        run("run_sequence_labeling.py", TRAINING, sets("tags.tsv"), tagging)


if __name__ == "__main__":
    main()
