"""Train and evaluate one of PGL's examples on a small made-up graph.

    refluid run pgl.py {gcn,gat,graphsage} CHECKOUT [OPTIONS OF THE EXAMPLE]

The checkout is PaddlePaddle/PGL at static_stable, after `python setup.py build_ext --inplace`.
"""

import argparse
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse

# The loader of Cora takes its test nodes from the 500th on.
NODES, EDGES, FEATURES, CLASSES = 520, 1500, 12, 3


def write_data(folder):
    """One graph, in the formats of both Cora and Reddit."""
    random = np.random.RandomState(1)
    features = random.randint(2, size=(NODES, FEATURES))
    labels, edges = features[:, :CLASSES].argmax(1), random.randint(NODES, size=(EDGES, 2))
    folder.mkdir(exist_ok=True)
    np.savetxt(folder / "cora.content", np.column_stack([range(NODES), features, labels]), "%d")
    np.savetxt(folder / "cora.cites", edges, "%d")
    parts = dict(zip(["train", "val", "test"], np.split(np.arange(NODES), [400, 460])))
    arrays = {f"{name}_index": nodes for name, nodes in parts.items()}
    arrays.update({f"y_{name}": labels[nodes] for name, nodes in parts.items()})
    np.savez(folder / "reddit.npz", feats=features, **arrays)
    adjacency = scipy.sparse.csr_matrix((np.ones(EDGES), tuple(edges.T)), (NODES, NODES))
    scipy.sparse.save_npz(folder / "reddit_adj.npz", adjacency)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("example", choices=["gcn", "gat", "graphsage"])
    parser.add_argument("checkout", type=lambda path: Path(path).resolve())
    options, passed_on = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as temporary:
        # GraphSAGE reads its data from beside its script, so a copy of the example runs.
        example = Path(temporary, options.example)
        shutil.copytree(options.checkout / "examples" / options.example, example)
        write_data(example / "data")
        sys.path[:0] = [str(example), str(options.checkout)]
        from pgl import data_loader

        data_loader.get_default_data_dir = lambda name: str(example / "data")
        # The loader lists a set of edges, whose order changed with Python 3.8. Dropout sees that.
        data_loader.set = lambda edges: sorted(set(edges))
        brief = ["--epoch=2", "--sample_workers=1"] if options.example == "graphsage" else []
        sys.argv = [str(example / "train.py"), *brief, *passed_on]
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
