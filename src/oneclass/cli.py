"""The `oneclass` command's arguments. Heavy imports wait until a command needs them."""

import argparse
import importlib
import os
import sys
from pathlib import Path

from oneclass.commands.compare import FORMATS
from oneclass.errors import explain


def _add_images(
    parser: argparse.ArgumentParser, flag: str, summary: str, required: bool = False
) -> None:
    parser.add_argument(
        flag, nargs="+", action="extend", metavar="PATH", required=required, help=summary
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="oneclass", description="Learn from normal images alone which new images don't belong."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    fit = command("fit", "make a detector from a folder of good images")
    fit.add_argument("images", nargs="+", metavar="NORMAL_DIR", help="folders or image files")
    fit.add_argument(
        "-o",
        "--output",
        type=Path,
        default="model.safetensors",
        metavar="FILE",
        help="default: %(default)s",
    )
    fit.add_argument("--method", default="auto", help="default: %(default)s")
    fit.add_argument("--backbone", help="default: dinov2_small")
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
        default="normal",
        help="how closely it looks; default: %(default)s",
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

    score = command("score", "judge images with a detector")
    score.add_argument("detector", type=Path)
    score.add_argument("images", nargs="+", metavar="PATH", help="folders or image files")
    score.add_argument(
        "--csv", type=Path, metavar="OUT", help="write the rows here, not to the screen"
    )
    score.add_argument("--heatmaps", type=Path, metavar="DIR", help="write one heat map per image")
    score.add_argument(
        "--report", type=Path, metavar="OUT.html", help="write a gallery, worst first"
    )

    export = command("export", "write a detector as an ONNX model")
    export.add_argument("detector", type=Path)
    export.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="default: DETECTOR with .onnx"
    )

    command("train", "run an experiment or a sweep; takes Hydra's overrides")

    compare = command("compare", "set finished runs side by side")
    compare.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="runs or sweeps")
    compare.add_argument(
        "--metric", default="auroc", help="a key of metrics.json; default: %(default)s"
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
    return parser


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    parsed = None if arguments[:1] == ["train"] else _parser().parse_args(arguments)
    try:
        from oneclass.runtime import environment, process

        environment.export()
        if parsed is None:
            importlib.import_module("oneclass.experiments.sweep").main(arguments[1:])
        else:
            process.prepare()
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
