"""`make bench`: speed and memory beside full fine-tuning and peft, measured in one run."""
