"""What import-linter's layers do not say about the source tree."""

import subprocess
import sys
from graphlib import TopologicalSorter

import grimp

import paddle.fluid as fluid


def test_no_files_import_each_other_in_a_circle():
    graph = grimp.build_graph(
        "paddle", "refluid", exclude_type_checking_imports=True, cache_dir=None
    )
    imports = {each: graph.find_modules_directly_imported_by(each) for each in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)


def test_the_code_imports_without_its_public_modules():
    code = "import sys, paddle._src.v2.trainer; assert 'paddle.fluid' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_script_may_rebind_the_name_generator():
    with fluid.unique_name.guard():
        fluid.unique_name.generator = fluid.unique_name.UniqueNameGenerator("mine/")
        assert fluid.layers.relu(fluid.data("x", [2])).name == "mine/mine/relu_0.tmp_0"
        assert fluid.unique_name.generator.ids["relu"] == 1
