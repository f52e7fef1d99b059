"""Train, evaluate, export and predict with one model of PaddleDetection's release/0.5.

    refluid run bench/toolkits/paddledetection.py CHECKOUT MODEL

Its own scripts run in this process on four made-up images, so this also runs on Fluid 1.8.5.
Overrides make the models small, and take chance out of the readers and the sampling.
"""

import argparse
import json
import os
import runpy
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import paddle.fluid as fluid

WIDTH, HEIGHT = 160, 128
SMALL_RCNN = [
    "ResNet.depth=18",
    "FPN.num_chan=32",
    "FPNRPNHead={num_chan: 32, rpn_target_assign: {use_random: false},"
    " train_proposal: {post_nms_top_n: 50}, test_proposal: {post_nms_top_n: 20}}",
    "BBoxAssigner={batch_size_per_im: 16, shuffle_before_sample: false}",
    "TwoFCHead.mlp_dim=64",
    "BBoxHead.nms={keep_top_k: 5, score_threshold: 0.0}",
]
SLOWLY = "[!PiecewiseDecay {milestones: [9], values: [1.0e-6, 1.0e-7]}]"
MODELS = {
    "yolov3": ("yolov3_mobilenet_v1", ["YOLOv3Head.nms.keep_top_k=5"]),
    # At the usual rate RMSProp magnifies a last-digit change of the pixels to 1% in two steps.
    "ssd": (
        "ssd/ssd_mobilenet_v1_voc",
        ["SSD.output_decoder.keep_top_k=5", "metric=COCO", f"LearningRate.schedulers={SLOWLY}"],
    ),
    "faster_rcnn": ("faster_rcnn_r50_fpn_1x", SMALL_RCNN),
    "mask_rcnn": (
        "mask_rcnn_r50_fpn_1x",
        [*SMALL_RCNN, "MaskHead.conv_dim=32"],
    ),
    "retinanet": (
        "retinanet_r50_fpn_1x",
        [*SMALL_RCNN[:2], "RetinaHead={num_chan: 32, output_decoder: {detections_per_im: 5}}"],
    ),
}


def make_data():
    """Triangles of two classes on noise, in COCO's format."""
    random, images, objects = np.random.RandomState(0), [], []
    for number in range(1, 5):
        image = Image.fromarray(random.randint(0, 255, (HEIGHT, WIDTH, 3), "uint8"))
        for kind in 1, 2:
            x, y, w, h = random.randint([0, 0, 30, 30], [80, 60, 75, 65]).tolist()
            outline = [x, y, x + w, y + h // 2, x, y + h]
            ImageDraw.Draw(image).polygon(outline, ["red", "blue"][kind - 1])
            shape = {"bbox": [x, y, w, h], "area": w * h / 2, "segmentation": [outline]}
            ids = {"id": len(objects) + 1, "image_id": number, "category_id": kind}
            objects.append({**ids, **shape, "iscrowd": 0})
        name = f"{number}.png"
        image.save(name)
        images.append({"id": number, "file_name": name, "width": WIDTH, "height": HEIGHT})
    kinds = [{"id": 1, "name": "red"}, {"id": 2, "name": "blue"}]
    labels = {"info": {}, "images": images, "annotations": objects, "categories": kinds}
    Path("labels.json").write_text(json.dumps(labels))


def data_overrides(model, zoom=1):
    background = model != "yolov3"
    where = f"dataset_dir: {Path.cwd()}, anno_path: labels.json, with_background: {background}"
    size = {"yolov3": 128, "ssd": 300}.get(model)
    resize = f"target_size: {size or HEIGHT * zoom}, max_size: {0 if size else WIDTH * zoom}"
    pixels = (
        f"!ResizeImage {{{resize}}}, !NormalizeImage {{mean: [0.5, 0.5, 0.5], std: [1, 1, 1],"
        " is_channel_first: false}, !Permute {to_bgr: false}"
    )
    boxes = {
        "yolov3": "!NormalizeBox {}, !PadBox {}, !BboxXYXY2XYWH {},",
        "ssd": "!NormalizeBox {},",
    }.get(model, "")
    labeled = (
        f"dataset: !COCODataSet {{{where}, image_dir: .}}, batch_size: 2, shuffle: false,"
        f" worker_num: -1, sample_transforms: [!DecodeImage {{}}, {boxes} {pixels}]"
    )
    train = ", batch_transforms: [], mixup_epoch: -1" if size else ""
    fields = "[image, gt_bbox, gt_class, im_shape, im_id]"
    evaluate = f", inputs_def: {{fields: {fields}}}" if model == "ssd" else ""
    evaluate += ", batch_size: 1" if model == "mask_rcnn" else ""
    shape = f", inputs_def: {{image_shape: [3, {size}, {size}]}}" if size else ""
    return [
        f"num_classes={2 + background}",
        f"TrainReader={{{labeled}{train}}}",
        f"EvalReader={{{labeled}{evaluate}}}",
        f"TestReader={{dataset: !ImageFolder {{{where}}}{shape},"
        f" sample_transforms: [!DecodeImage {{}}, {pixels}]}}",
    ]


def print_run_times():
    plain = fluid.Executor.run

    def timed(*arguments, **options):
        start = time.process_time()
        results = plain(*arguments, **options)
        if results:
            print(f"step: {time.process_time() - start:.2f} s of CPU time", flush=True)
        return results

    fluid.Executor.run = timed


def run(script, *arguments):
    print("==", script.name, flush=True)
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.parent))
    runpy.run_path(str(script), run_name="__main__")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=lambda path: Path(path).resolve())
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--time", action="store_true", help="only train, at the model's full size")
    options = parser.parse_args()
    config, overrides = MODELS[options.model]
    name, tools = Path(config).name, options.checkout / "tools"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        make_data()
        settings = ["-c", f"{options.checkout}/configs/{config}.yml", "-o", "use_gpu=false"]
        settings += ["max_iters=3", "log_iter=1", "pretrain_weights=''"]
        settings += [f"weights=output/{name}/model_final"]
        if options.time:
            settings += ["max_iters=4", "LearningRate.base_lr=0.0", "TrainReader.batch_size=1"]
            # Without pretrained weights, only live batch norms give the usual number of regions.
            settings += ["ResNet={norm_type: bn, freeze_norm: false}"]
            print_run_times()
            run(tools / "train.py", *settings[:3], *data_overrides(options.model, 2), *settings[3:])
            return
        settings += overrides + data_overrides(options.model)
        run(tools / "train.py", *settings)
        run(tools / "eval.py", *settings)
        run(tools / "infer.py", "--infer_img=1.png", *settings)
        run(tools / "export_model.py", "--output_dir=exported", *settings)
        predict = options.checkout / "deploy/python/infer.py"
        run(predict, f"--model_dir=exported/{name}", "--image_file=1.png", "--threshold=0")


if __name__ == "__main__":
    main()
