"""Backbone fingerprints from before format 4, which cover the weights and the tokenizer but not the config.

Today's fingerprint is that older digest, a hyphen, and a digest of the config.
"""


def same_backbone(first: str, second: str) -> bool:
    """Whether two fingerprints, of any format, identify the same backbone."""
    if covers_config(first) and covers_config(second):
        return first == second
    return without_config(first) == without_config(second)


def keys_ignored_by(fingerprint: str | None) -> tuple[str, ...]:
    """The keys of a backbone's config that the release which stored this fingerprint did not follow.

    What it trained runs on the backbone as that release ran it, and such a backbone keeps the older fingerprint.
    """
    return ("is_causal", "lower_case_text") if fingerprint and not covers_config(fingerprint) else ()


def covers_config(fingerprint: str) -> bool:
    return "-" in fingerprint


def without_config(fingerprint: str) -> str:
    return fingerprint.partition("-")[0]
