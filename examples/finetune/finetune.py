"""Fine-tunes the model in base/ on tokens.json, and writes what it has learnt to model/: `finetune.py LR STEPS`.

It knows nothing of gpuladder. It saves to checkpoints/ now and then and on TERM, and goes on from the newest save that
it finds there, with the same losses as if it had never stopped. Under `accelerate launch` it trains on several nodes.
"""

import json
import signal
import sys
from pathlib import Path
from typing import Any

import torch
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    PrinterCallback,
    Trainer,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
    set_seed,
)

MODEL, TOKENS = "base", Path("tokens.json")
CHECKPOINTS, OUTPUT = Path("checkpoints"), Path("model")


class SaveOnTerm(TrainerCallback):
    """A spot machine gives a few seconds' notice: enough to finish the step and save."""

    def __init__(self) -> None:
        self.asked_to_stop = False
        signal.signal(signal.SIGTERM, self._on_term)

    def _on_term(self, *_: object) -> None:
        self.asked_to_stop = True

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        # TERM reaches the ranks at different moments, and they must all stop at the same step.
        asked = torch.tensor(int(self.asked_to_stop), device=args.device)
        if args.world_size > 1:
            torch.distributed.all_reduce(asked)
        if asked:
            control.should_save = control.should_training_stop = True


class PrintLoss(TrainerCallback):
    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        rank = f"rank {args.process_index} of {args.world_size}: " * (args.world_size > 1)
        print(f"{rank}training on {args.device} from step {state.global_step}", flush=True)

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: Any) -> None:
        if state.is_world_process_zero and "loss" in (logs := given["logs"]):
            print(f"step {state.global_step} of {state.max_steps}: loss {logs['loss']:.4f}", flush=True)


def newest_checkpoint() -> str | None:
    """Trainer writes trainer_state.json last, so a folder without it is a save that was cut short."""
    whole = [path.parent for path in CHECKPOINTS.glob("checkpoint-*/trainer_state.json")]
    return max(map(str, whole), key=lambda folder: int(folder.rpartition("-")[2]), default=None)


def main(learning_rate: float, steps: int) -> None:
    set_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    # Only the last two of its six blocks learn, which keeps a step short on a CPU, and the optimizer's state small.
    model.requires_grad_(False)
    model.transformer.h[-2:].requires_grad_(True)
    # And only those are saved.
    model._keys_to_ignore_on_save = {
        name for name, it in model.state_dict(keep_vars=True).items() if not it.requires_grad
    }

    stopper = SaveOnTerm()
    trainer = Trainer(
        model=model,
        args=TrainingArguments(
            output_dir=str(CHECKPOINTS),
            max_steps=steps,
            per_device_train_batch_size=2,
            learning_rate=learning_rate,
            logging_steps=1,
            save_steps=15,
            save_total_limit=1,
            disable_tqdm=True,
            dataloader_pin_memory=False,
            report_to="none",
            # Without it, ranks that have no GPU would each train alone.
            use_cpu=not torch.accelerator.is_available(),
            ddp_find_unused_parameters=False,
        ),
        train_dataset=[{"input_ids": tokens} for tokens in json.loads(TOKENS.read_text())],
        data_collator=DataCollatorForLanguageModeling(tokenizer, mlm=False),
        processing_class=tokenizer,
        callbacks=[stopper, PrintLoss()],
    )
    trainer.remove_callback(PrinterCallback)
    trainer.train(resume_from_checkpoint=newest_checkpoint())
    if trainer.state.global_step < steps:
        print(f"stopped, and saved step {trainer.state.global_step}")
        sys.exit(128 + signal.SIGTERM)

    trainer.save_model(str(OUTPUT))
    if trainer.is_world_process_zero():
        losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
        (OUTPUT / "losses.json").write_text(json.dumps(losses))


if __name__ == "__main__":
    main(float(sys.argv[1]), int(sys.argv[2]))
