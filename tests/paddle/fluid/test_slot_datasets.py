import gzip
from types import SimpleNamespace

import numpy as np
import pytest

import paddle.fluid as fluid
from paddle._src.fluid.data.datasets import _exchange
from paddle.fluid import layers
from paddle.fluid.executor import FetchHandler
from refluid.errors import FormatError
from refluid.formats import limits, multi_slot

TEXT = "2 0 3 2 .5 1\n1 0 2 1 2\n3 1 2 0 2 3 4e0\n"
DENSE = [[0.5, 1], [1, 2], [3, 4]]


def dataset_of(*paths, kind="QueueDataset", command="cat"):
    dataset = fluid.DatasetFactory().create_dataset(kind)
    dataset.set_use_var(
        [layers.data("ids", [1], dtype="int64", lod_level=1), layers.data("x", [2])]
    )
    dataset.set_batch_size(2)
    dataset.set_pipe_command(command)
    dataset.set_filelist([str(path) for path in paths])
    return dataset


def batches(dataset, name):
    seen = []
    handler = FetchHandler({"it": fluid.default_main_program().global_block().var(name)}, 0)
    handler.handler = lambda values: seen.append(values["it"].tolist())
    fluid.Executor(fluid.CPUPlace()).infer_from_dataset(dataset=dataset, fetch_handler=handler)
    return seen


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "it's $(a) file; b"
    path.write_text(TEXT)
    return path


def test_batches_run_on_across_files_and_chunks(path, monkeypatch):
    monkeypatch.setattr(multi_slot, "_CHUNK_CHARACTERS", 5)
    assert batches(dataset_of(path, path), "x") == [DENSE[:2], [DENSE[2], DENSE[0]], DENSE[1:]]


def test_a_file_saved_on_windows_reads_the_same(path):
    path.write_bytes(("\ufeff" + TEXT.replace("\n", " \r\n\r\n")).encode())
    assert batches(dataset_of(path), "x") == [DENSE[:2], DENSE[2:]]


def test_ids_keep_all_64_bits(path):
    path.write_text(f"3 {2**64 - 1} {2**63 - 1} -2 2 0 0")
    assert batches(dataset_of(path), "ids") == [[[-1], [2**63 - 1], [-2]]]


def test_the_command_gets_the_unpacked_file(path):
    packed = path.with_suffix(".gz")
    packed.write_bytes(gzip.compress(TEXT.encode()))
    assert batches(dataset_of(path, packed, command="tail -n 1"), "x") == [[DENSE[2]] * 2]


def test_a_failing_command_is_reported(path):
    with pytest.raises(FormatError, match="failed with 3"):
        batches(dataset_of(path, command="cat; exit 3"), "x")


@pytest.mark.parametrize(
    "line, message",
    [
        ("1 5", "'x' is missing"),
        ("0 2 1 1", "'ids' has the count 0"),
        ("1 5 9 1 1", "only 2 numbers follow"),
        ("1 5 3 1 1 1", "'x' has the count 3, but rows of 2"),
        ("1 5.5 2 1 1", "'5.5' in place of an integer"),
        (f"1 {2**64} 2 1 1", "64 bits"),
        ("1 5 2 1 1,5", "'x' needs numbers.*1,5"),
        ("1 " * 400, "more than 100 characters"),
    ],
)
def test_a_bad_line_is_named(path, line, message, monkeypatch):
    monkeypatch.setattr(limits, "MAX_MULTI_SLOT_LINE", 100)
    path.write_text(f"{TEXT}\n{line}\n")
    with pytest.raises(FormatError, match=f"file; b, line 5: .*{message}"):
        batches(dataset_of(path), "x")


def test_samples_in_memory_lose_zero_ids_and_shuffle_whole(path):
    dataset = dataset_of(path, kind="InMemoryDataset")
    dataset.load_into_memory()
    assert batches(dataset, "ids") == [[[3], [0]], [[1], [2]]]
    np.random.seed(0)
    dataset.local_shuffle()
    assert batches(dataset, "ids") == [[[1], [2], [0]], [[3]]]
    assert batches(dataset, "x") == [[DENSE[2], DENSE[1]], [DENSE[0]]]
    dataset.release_memory()
    assert dataset.get_memory_data_size() == 0


def test_training_updates_and_prints(path, capsys):
    dataset = dataset_of(path)
    x = fluid.default_main_program().global_block().var("x")
    weight = fluid.ParamAttr("w", fluid.initializer.Constant(0.0))
    loss = layers.mean(layers.fc(x, 1, param_attr=weight, bias_attr=False))
    fluid.optimizer.SGD(1.0).minimize(loss)
    exe = fluid.Executor(fluid.CPUPlace())
    exe.run(fluid.default_startup_program())
    exe.train_from_dataset(dataset=dataset, fetch_list=[loss], fetch_info=["loss"], print_period=2)
    assert capsys.readouterr().out == "loss: [-8.25]\n"
    assert np.array(fluid.global_scope().find_var("w").get_tensor()).tolist() == [[-3.75], [-5.5]]


@pytest.mark.parametrize(
    ("places", "drop_last", "expected"),
    [(1, True, [[DENSE[:2]]]), (1, False, [[DENSE[:2]], [DENSE[2:]]]), (2, True, [])],
)
def test_a_loader_deals_the_batches_of_a_data_set(path, places, drop_last, expected):
    loader = fluid.io.DataLoader.from_dataset(dataset_of(path), fluid.cpu_places(places), drop_last)
    for _ in range(2):
        assert [[np.array(feed["x"]).tolist() for feed in step] for step in loader()] == expected


def test_lines_with_one_id_are_merged(path):
    lines = [
        "1 whole 1 note 2 5 6 2 0 0",
        "1 clash 1 note 1 1 2 1 1",
        "1 alone 1 note 1 2 2 1 1",
        "1 whole 1 note 1 0 2 7 8",
        "1 clash 1 note 1 3 2 1 1",
    ]
    path.write_text("\n".join(lines))
    dataset = dataset_of(path, kind="InMemoryDataset")
    dataset.set_merge_by_lineid()
    dataset.set_parse_content(True)
    dataset.load_into_memory()
    assert dataset.get_memory_data_size() == 5
    dataset.global_shuffle()
    assert (batches(dataset, "ids"), batches(dataset, "x")) == ([[[5], [6]]], [[[7, 8]]])


def test_shuffling_a_slot_leaves_the_others_and_is_undone_by_the_next(path):
    dataset = dataset_of(path, kind="InMemoryDataset")
    dataset.set_batch_size(3)
    dataset.load_into_memory()
    dataset.set_fea_eval(1)
    ids = batches(dataset, "ids")
    dataset.slots_shuffle(["x"])
    assert batches(dataset, "ids") == ids
    assert batches(dataset, "x") in [[[row] * 3] for row in DENSE]
    dataset.local_shuffle()
    dataset.slots_shuffle(["ids"])
    assert sorted(batches(dataset, "x")[0]) == DENSE


def test_lines_with_one_id_go_to_one_worker(path):
    path.write_text("".join(f"1 id{n % 20} 1 {n % 20 + 1} 2 0 0\n" for n in range(40)))
    dataset = dataset_of(path, kind="InMemoryDataset")
    dataset.set_parse_ins_id(True)
    dataset.load_into_memory()
    shards = []
    for rank in range(3):
        group = SimpleNamespace(
            ranks=range(3), all_to_all=lambda values, sizes, rank=rank: values.split(sizes)[rank]
        )
        shards.append(_exchange(group, dataset._samples, by_id=True)[0].values.tolist())
    assert all(shard and all(shard.count(n) == 2 for n in shard) for shard in shards)
    assert sum(map(len, shards)) == 40
