"""Has the real trainers write the files in recorded_metrics/: `python record_metrics.py FOLDER`.

It needs torch, transformers, accelerate, lightning and tensorboard. expected.json has what each says that it logged."""

import json
import shutil
import sys
from pathlib import Path

import lightning
import torch
import transformers
from lightning.pytorch.loggers import CSVLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.summary import Writer
from torch.utils.tensorboard import SummaryWriter

top, expected = Path(sys.argv[1]), {}
shutil.rmtree(top, ignore_errors=True)
torch.manual_seed(0)


class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.losses = torch.nn.Linear(1, 1), []

    def forward(self, x, labels=None):
        return {"loss": ((self.layer(x) - 2 * x) ** 2).mean()}

    def training_step(self, batch):
        self.log("train_loss", loss := self(batch)["loss"])
        self.losses.append([self.global_step, loss.item()])
        return loss

    def validation_step(self, batch):
        self.log("val_loss", self(batch)["loss"])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


data, model = torch.utils.data.DataLoader(torch.rand(3, 1)), Line()
logger = CSVLogger(top / "lightning")
lightning.Trainer(max_epochs=2, logger=logger, log_every_n_steps=1, enable_checkpointing=False).fit(model, data, data)
expected["lightning"] = {"train_loss": model.losses}

steps = {"max_steps": 6, "logging_steps": 1, "save_steps": 3, "eval_steps": 3, "eval_strategy": "steps"}
rows = [{"x": torch.rand(1), "labels": 0} for _ in range(4)]
arguments = transformers.TrainingArguments(str(top / "trainer"), report_to="none", **steps)
trainer = transformers.Trainer(Line(), arguments, train_dataset=rows, eval_dataset=rows)
trainer.save_metrics("train", trainer.train().metrics)
history = trainer.state.log_history
expected["trainer"] = {it: [[row["step"], row[it]] for row in history if it in row] for it in ("loss", "eval_loss")}

with SummaryWriter(top / "tensorboard") as writer:
    for step in range(5):
        writer.add_scalar("train/loss", 1 / (step + 1), step)
        writer.add_scalar("double", step / 3, step, new_style=True, double_precision=True)
        writer.add_scalar("tensor", -step / 4, step, new_style=True)
    writer.add_text("note", "words")
    writer.add_histogram("weights", torch.rand(4), bins=2)
own = Writer(str(top / "tensorboard"))
own.add_scalar("own", 0.5, 7)
own.close()
(events := EventAccumulator(str(top / "tensorboard"))).Reload()
expected["tensorboard"] = {
    "train/loss": [[it.step, it.value] for it in events.Scalars("train/loss")],
    "double": [[step, step / 3] for step in range(5)],
    "tensor": [[step, -step / 4] for step in range(5)],
    "own": [[7, 0.5]],
}

for number, path in enumerate(sorted(it for it in top.rglob("*") if it.is_file())):
    if "tfevents" in path.name:
        path.rename(path.with_name(f"events.out.tfevents.{number}.host"))
    elif path.suffix not in (".json", ".csv"):
        path.unlink()
(top / "expected.json").write_text(json.dumps(expected) + "\n")
