"""Backbone fingerprints from before format 4, which cover the weights and the tokenizer but not the config.

Today's fingerprint is that older digest, a hyphen, and a digest of the config.
"""


def same_backbone(first: str, second: str) -> bool:
    """Whether two fingerprints, of any format, identify the same backbone."""
    if covers_config(first) and covers_config(second):
        return first == second
    return without_config(first) == without_config(second)


def covers_config(fingerprint: str) -> bool:
    return "-" in fingerprint


def without_config(fingerprint: str) -> str:
    return fingerprint.partition("-")[0]
