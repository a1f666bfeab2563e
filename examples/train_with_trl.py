"""Fine-tunes a vision-language model with TRL for a few steps, and prints the losses.

With --stock it leaves pyvlpre out, and prints the same losses.
"""

import os

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # TRL reads this when it is imported

import argparse
import io
import tempfile
from typing import Any

import datasets
from transformers import AutoModelForImageTextToText, AutoProcessor, PrinterCallback
from trl import SFTConfig, SFTTrainer

import pyvlpre
from examples.sample_media import scenery


def row(number: int) -> dict[str, Any]:
    scenery(320 + 16 * number, 240).save(file := io.BytesIO(), "JPEG")
    question = {"role": "user", "content": "Which picture is this?"}
    answer = {"role": "assistant", "content": f"It is number {number}."}
    return {"image": {"bytes": file.getvalue(), "path": None}, "messages": [question, answer]}


def train(checkpoint: str, folder: str, is_stock: bool) -> None:
    processor = AutoProcessor.from_pretrained(checkpoint)
    dataset = datasets.Dataset.from_list([row(it) for it in range(8)])
    dataset = dataset.cast_column("image", datasets.Image(decode=is_stock))
    if not is_stock:
        processor = pyvlpre.accelerate(processor, strict=True)
    settings = SFTConfig(
        folder,
        max_steps=4,
        per_device_train_batch_size=2,
        dataloader_num_workers=2,
        max_length=None,
        bf16=False,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    model = AutoModelForImageTextToText.from_pretrained(checkpoint)
    trainer = SFTTrainer(model, settings, train_dataset=dataset, processing_class=processor)
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    print(*(it["loss"] for it in trainer.state.log_history if "loss" in it), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="a folder, or a name on the Hugging Face Hub")
    parser.add_argument("--stock", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        train(arguments.checkpoint, name, arguments.stock)
