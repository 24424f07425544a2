"""The `oneclass` command's arguments. Heavy imports wait until a command needs them."""

import importlib
import os
import sys
from argparse import ArgumentParser as Parser
from pathlib import Path

from oneclass import __version__, load_plugin
from oneclass.commands.compare import FORMATS
from oneclass.errors import explain


def _add_images(parser: Parser, flag: str, summary: str, required: bool = False) -> None:
    parser.add_argument(
        flag, nargs="+", action="extend", metavar="PATH", required=required, help=summary
    )


def _add_device(parser: Parser) -> None:
    parser.add_argument(
        "--device", choices=("auto", "cpu", "gpu"), default="auto", help="default: %(default)s"
    )


def _plugin_option() -> Parser:
    parser = Parser(prog="oneclass", add_help=False, allow_abbrev=False)
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        metavar="FILE|MODULE",
        help="your own code to import first; may be repeated",
    )
    return parser


def _fit(fit: Parser) -> None:
    fit.add_argument("images", nargs="+", metavar="NORMAL_DIR", help="folders, images or videos")
    fit.add_argument(
        "-o",
        "--output",
        type=Path,
        default="model.safetensors",
        metavar="FILE",
        help="default: %(default)s",
    )
    fit.add_argument("--method", default="auto", help="default: %(default)s")
    fit.add_argument("--backbone", help="default: dinov2_small, or the method's own")
    fit.add_argument("--weights", metavar="FILE", help="the backbone's, in place of a download")
    fit.add_argument(
        "--false-alarm-rate",
        type=float,
        metavar="RATE",
        help="the share of good images that may be flagged; default: 0.05",
    )
    fit.add_argument(
        "--classes", action="store_true", help="treat each subfolder as a normal class of its own"
    )
    fit.add_argument(
        "--detail",
        choices=("fast", "normal", "fine"),
        help="how closely it looks; default: normal",
    )
    fit.add_argument(
        "--region", type=Path, metavar="MASK.png", help="only where the mask is not black counts"
    )
    _add_images(fit, "--accept", "good although unusual: they don't set the threshold")
    _add_images(fit, "--defects", "a few known bad images, with no masks")
    fit.add_argument("--note", default="", metavar="TEXT", help="kept for `oneclass info`")
    fit.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="any setting of conf/, such as seed=1 or backbone.image_size=448",
    )


def _score(score: Parser) -> None:
    score.add_argument("detector", type=Path)
    score.add_argument("images", nargs="+", metavar="PATH", help="folders, images or videos")
    score.add_argument(
        "--csv", type=Path, metavar="OUT", help="write the rows here, not to the screen"
    )
    score.add_argument(
        "--json",
        type=Path,
        metavar="OUT.jsonl",
        help="write a line of JSON per image, with all its regions",
    )
    score.add_argument("--heatmaps", type=Path, metavar="DIR", help="write one heat map per image")
    score.add_argument(
        "--masks", type=Path, metavar="DIR", help="write each image's regions in white on black"
    )
    score.add_argument(
        "--report", type=Path, metavar="OUT.html", help="write a gallery, worst first"
    )
    _add_device(score)


def _evaluate(evaluate: Parser) -> None:
    evaluate.add_argument("detector", type=Path)
    _add_images(evaluate, "--good", "good images that it was not fitted on", required=True)
    _add_images(evaluate, "--bad", "bad images; each folder is counted apart", required=True)
    evaluate.add_argument("--json", type=Path, metavar="OUT", help="write the figures here too")
    evaluate.add_argument(
        "--report", type=Path, metavar="OUT.html", help="write a page with the worst mistakes"
    )
    _add_device(evaluate)


def _threshold(threshold: Parser) -> None:
    threshold.add_argument("detector", type=Path)
    goal = threshold.add_mutually_exclusive_group(required=True)
    goal.add_argument(
        "--false-alarm-rate", type=float, metavar="RATE", help="the share of good images to flag"
    )
    goal.add_argument(
        "--recall", type=float, metavar="RATE", help="the share of images like --bad to catch"
    )
    goal.add_argument("--value", type=float, metavar="SCORE", help="the threshold itself")
    _add_images(threshold, "--bad", "known bad images, for --recall")
    threshold.add_argument(
        "-o", "--output", type=Path, required=True, metavar="NEW", help="the detector to write"
    )
    threshold.add_argument("--note", metavar="TEXT", help="replaces the detector's note")
    _add_device(threshold)


def _info(info: Parser) -> None:
    info.add_argument("detector", type=Path)
    info.add_argument("--json", action="store_true", help="print it as JSON")


def _serve(serve: Parser) -> None:
    serve.add_argument("detector", type=Path)
    serve.add_argument(
        "--host",
        default="127.0.0.1",
        help="any but loopback needs a token in the variable ONECLASS_TOKEN; default: %(default)s",
    )
    serve.add_argument("--port", type=int, default=8000, help="default: %(default)s")
    serve.add_argument(
        "--queue",
        type=int,
        default=32,
        metavar="N",
        help="the most images that may await a verdict; default: %(default)s",
    )
    serve.add_argument(
        "--max-mb",
        type=float,
        default=64,
        metavar="MB",
        help="the largest upload; default: %(default)s",
    )
    _add_device(serve)


def _export(export: Parser) -> None:
    export.add_argument("detector", type=Path)
    export.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="default: DETECTOR with .onnx"
    )
    export.add_argument("--bgr", action="store_true", help="take frames in OpenCV's colour order")


def _compare(compare: Parser) -> None:
    compare.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="runs or sweeps")
    compare.add_argument(
        "--metric",
        action="append",
        metavar="KEY[,KEY...]",
        help="keys of metrics.json, such as auroc,aupro, or all; default: auroc",
    )
    compare.add_argument(
        "--per-target",
        action="store_true",
        help="a row for each category or class, and a column for each method",
    )
    compare.add_argument(
        "--format", choices=FORMATS.values(), help="default: by FILE's suffix, else text"
    )
    compare.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="also write a .md, .csv, .tex or .html file",
    )


def _parser() -> Parser:
    parser = Parser(
        prog="oneclass", description="Learn from normal images alone which new images don't belong."
    )
    parser.add_argument("--version", action="version", version=f"oneclass {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> Parser:
        shared = [] if name == "compare" else [_plugin_option()]
        return commands.add_parser(name, help=summary, description=summary, parents=shared)

    _fit(command("fit", "make a detector from a folder of good images"))
    _score(command("score", "judge images with a detector"))
    _evaluate(command("evaluate", "count catches and false alarms on good and bad images"))
    _threshold(command("threshold", "write a detector with another threshold, with no refit"))
    _info(command("info", "say when, how and on what a detector was fitted"))
    _serve(command("serve", "judge images that arrive over HTTP"))
    _export(command("export", "write a detector as an ONNX model"))
    command("train", "run an experiment or a sweep; takes Hydra's overrides")
    _compare(command("compare", "set finished runs side by side"))
    return parser


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if training := arguments[:1] == ["train"]:
        parsed, overrides = _plugin_option().parse_known_args(arguments[1:])
    else:
        parsed = _parser().parse_args(arguments)
    try:
        from oneclass.runtime import environment, process

        environment.export()
        process.prepare()
        for plugin in getattr(parsed, "plugin", ()):
            load_plugin(plugin)
        if training:
            importlib.import_module("oneclass.experiments.sweep").main(overrides)
        else:
            importlib.import_module(f"oneclass.commands.{parsed.command}").run(parsed)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)
    except BrokenPipeError:  # as in `oneclass score ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(1)
