"""Private training with Hugging Face's Trainer, or with a subclass such as TRL's SFTTrainer."""

from shoal._front_ends import Privacy
from shoal.hf._trainer import Trainer, private

__all__ = ["Privacy", "Trainer", "private"]
