"""anomalib at its defaults. Run by `against_anomalib.py`, in an environment of its own.

    python anomalib_side.py fit MODEL NORMAL_DIR WORK_DIR
    python anomalib_side.py score MODEL TEST_DIR WORK_DIR BATCH_SIZE

Its pictures are switched off, as ours are, and its scores are raw, so that clipping costs no AUROC.
"""

import csv
import os
import sys
import time
from pathlib import Path

import torch
from anomalib import models
from anomalib.data import Folder, PredictDataset
from anomalib.engine import Engine
from torch.utils.data import DataLoader


def main(action, name, images, work, batch_size=None):
    checkpoint = Path(work, "model.ckpt")
    model = getattr(models, name)(post_processor=False, evaluator=False, visualizer=False)
    torch.manual_seed(0)
    if name == "Padim":  # the channels that ours draws at seed 0, since AUROC varies with them
        model.model.idx.copy_(torch.randperm(model.model.n_features_original)[:100])
    engine = Engine(
        default_root_dir=work, logger=False, enable_progress_bar=False, limit_val_batches=0
    )
    if action == "fit":
        splits = {"test_split_mode": "none", "val_split_mode": "none"}
        engine.fit(model, datamodule=Folder("normal", images, num_workers=os.cpu_count(), **splits))
        if saved := list(Path(work).glob("**/weights/**/*.ckpt")):
            saved[0].rename(checkpoint)
        else:
            engine.trainer.save_checkpoint(checkpoint)
        return
    dataset = PredictDataset(images)
    loader = DataLoader(dataset, int(batch_size), collate_fn=dataset.collate_fn)
    model.on_predict_start = lambda: setattr(model, "started", time.perf_counter())
    batches = engine.predict(model, dataloaders=loader, ckpt_path=checkpoint)
    Path(work, "loop.txt").write_text(str(time.perf_counter() - model.started))
    with Path(work, "scores.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "score"])
        for batch in batches:
            writer.writerows(
                zip(batch.image_path, batch.pred_score.flatten().tolist(), strict=True)
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
